"""A browser window: its tabs, its cookies, its proxy, and what happened since the last look."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from playwright.async_api import (
    Browser,
    BrowserContext,
    Dialog,
    Error,
    Locator,
    Page,
    Request,
)
from playwright.async_api import TimeoutError as WaitedInVain
from pyreqwest.http import Url

from remit.context.session import CallContext, SessionView
from remit.core.calling import call_off_loop
from remit.core.errors import ToolError
from remit.core.messages import Image
from remit.core.protocols import Proxy
from remit.tools.browser.chromium import MAX_PAGE_MB, first_line, proxy_settings, start_chromium
from remit.tools.browser.files import serving_files
from remit.tools.browser.submissions import Submissions
from remit.tools.files.fileio import open_readable
from remit.tools.web.client import endpoint, file_path
from remit.tools.web.paging import part, part_size

WIDTH, HEIGHT = 1280, 800
# A whole page comes in slices, since models shrink a tall image until its text is lost.
SLICE_HEIGHT, MAX_SLICES = 1600, 5
MAX_ELEMENTS = 100_000
MAX_TABS = 10
MAX_NOTES = 8
ACTION_SECONDS, LOAD_SECONDS, CALL_SECONDS = 5, 30, 60
SETTLE_SECONDS, QUIET_SECONDS = 3, 0.05
_CRASHED = f"The page crashed, or used more than the limit of {MAX_PAGE_MB:,} MB of memory."
_PAGE_HEIGHT = "Math.max(document.documentElement.scrollHeight, document.body?.scrollHeight ?? 0)"


class Chromium:
    """The session's browser. It starts on first use, and again after a close or a crash."""

    def __init__(self, session: SessionView) -> None:
        self._session = session
        self._cleanup = AsyncExitStack()
        self._browser: Browser | None = None
        self._window: Window | None = None

    async def __aenter__(self) -> Chromium:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._browser = self._window = None
        await self._cleanup.aclose()

    @property
    def window(self) -> Window:
        if self._window is None:
            raise ToolError("No page is open. Call browser_navigate first.")
        return self._window

    async def start(self, program: str) -> Browser:
        if self._browser is None or not self._browser.is_connected():
            await self.close()
            self._browser = await start_chromium(self._session, program, self._cleanup)
        return self._browser

    async def open_window(self, context: CallContext, program: str) -> Window:
        browser = await self.start(program)
        if self._window is None:
            self._window = await self._cleanup.enter_async_context(new_window(context, browser))
        return self._window


@asynccontextmanager
async def new_window(context: CallContext, browser: Browser) -> AsyncIterator[Window]:
    async with AsyncExitStack() as cleanup:
        proxy = await cleanup.enter_async_context(context.session.egress.proxy())
        async with browsing():
            tabs = await browser.new_context(
                proxy=proxy_settings(proxy.url),
                viewport={"width": WIDTH, "height": HEIGHT},
                accept_downloads=False,
                # They would go on making requests after their page has gone.
                service_workers="block",
            )
            window = Window(context, tabs, proxy)
            if context.grant.read_only:
                await window.submissions.guard(tabs)
            await cleanup.enter_async_context(serving_files(context, browser, window.note))
        try:
            yield window
        finally:
            with suppress(Error):
                await tabs.close()


@asynccontextmanager
async def browsing() -> AsyncIterator[None]:
    """Bound some work on a page, and put its failure in plain words."""
    try:
        async with asyncio.timeout(CALL_SECONDS):
            yield
    except TimeoutError:
        raise ToolError("The page does not respond. Call browser_close to start again.") from None
    except Error as error:
        if "crashed" in first_line(error):
            raise ToolError(_CRASHED) from None
        # The log says what Playwright waited for: a disabled element, say, or one that covers it.
        causes = re.findall(
            r"element is not \w+|<.* intercepts pointer events|did not find.*", error.message
        )
        raise ToolError(" ".join([first_line(error), *causes[-1:]])[:500]) from None


class Window:
    def __init__(self, context: CallContext, tabs: BrowserContext, proxy: Proxy) -> None:
        self._context = context
        self._tabs = tabs
        self._proxy = proxy
        self._notes: list[str] = []
        self._loading: set[Request] = set()
        self._snapshot = ""
        self._crashed: set[Page] = set()
        self.submissions = Submissions(context.grant.read_only, self.note)
        tabs.set_default_timeout(ACTION_SECONDS * 1000)
        tabs.set_default_navigation_timeout(LOAD_SECONDS * 1000)
        tabs.on("page", self._opened)
        tabs.on("dialog", self._accept)
        tabs.on("request", self._requested)
        tabs.on("requestfinished", lambda request: self._loading.discard(request))
        tabs.on("requestfailed", lambda request: self._loading.discard(request))

    @property
    def page(self) -> Page:
        """The newest tab."""
        if not self._tabs.pages:
            raise ToolError("No page is open. Call browser_navigate first.")
        return self._tabs.pages[-1]

    async def visit(self, url: Url, call_id: str) -> None:
        if url.scheme == "file":
            open_readable(self._context, file_path(url)).close()
        else:
            await self._proxy.admit(*endpoint(url), call_id)
        self._proxy.failures.clear()
        async with browsing():
            while self._crashed:
                await self._crashed.pop().close()
            page = self.page if self._tabs.pages else await self._tabs.new_page()
            self._loading.clear()
            try:
                response = await page.goto(str(url), wait_until="domcontentloaded")
            except Error as error:
                # Chromium's error page would interrupt the next visit.
                await page.close()
                if page in self._crashed:
                    raise ToolError(_CRASHED) from None
                if "Download is starting" in error.message:
                    raise ToolError(f"{url} is a download. web_fetch reads PDF and text.") from None
                if "ERR_TUNNEL" in error.message and self._proxy.failures:
                    raise self._proxy.failures.popitem()[1] from None
                raise
            if response and response.status >= 400:
                if failure := self._proxy.failures.pop(endpoint(Url(response.url)), None):
                    raise failure
                self.note(f"HTTP {response.status}")
            await self.settle()

    async def element(self, ref: str) -> Locator:
        if match := re.fullmatch(r"\[?(?:ref=)?((?:f\d+)?e\d+)\]?", ref.strip()):
            element = self.page.locator(f"aria-ref={match[1]}")
            with suppress(Error):
                if await element.count():
                    return element
        raise ToolError(f"The page has no ref {ref[:50]!r}. Take one from browser_read_page.")

    async def back(self) -> None:
        """Go back, or close a tab that has nowhere to go back to."""
        page, before = self.page, self.page.url
        await page.go_back(wait_until="domcontentloaded")
        if page.url in (before, "about:blank") and len(self._tabs.pages) > 1:
            await page.close()

    @asynccontextmanager
    async def acting(self, context: CallContext) -> AsyncIterator[None]:
        """Bound an action and wait for its effects. The clock stops while the user is asked."""
        with self.submissions.acting():
            async with browsing():
                yield
                await self.settle()
            if self.submissions.held:
                await self.submissions.ask(context)
                async with browsing():
                    await self.settle()

    async def settle(self) -> None:
        """Wait a little for what the last action set off: a new page, a fetch, a new tab."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS):
                quiet_turns = 0
                while quiet_turns < 2:
                    await asyncio.sleep(QUIET_SECONDS)
                    if self.submissions.held:
                        return
                    quiet_turns = 0 if self._loading else quiet_turns + 1
        if self._loading:
            self.note("The page is still loading something.")
            # A request that never ends must not slow every later action.
            self._loading.clear()
        with suppress(WaitedInVain):
            await self.page.wait_for_load_state("domcontentloaded", timeout=ACTION_SECONDS * 1000)

    async def read(self, context: CallContext, offset: int = 0) -> str:
        """Describe the page. A later part continues the last snapshot, so that its refs hold."""
        if offset == 0 or not self._snapshot:
            if await self.page.evaluate("document.all.length") > MAX_ELEMENTS:
                limit = f"the limit of {MAX_ELEMENTS:,} elements"
                raise ToolError(f"The page is open, but has more than {limit}. Try web_fetch.")
            snapshot = await self.page.aria_snapshot(mode="ai", timeout=LOAD_SECONDS * 1000)
            self._snapshot = snapshot.replace(" [cursor=pointer]", "")
        heading = await self.heading() + "\n"
        size = part_size(context, heading)
        return heading + part(self._snapshot, offset, size, "browser_read_page")

    async def heading(self) -> str:
        for failure in self._proxy.failures.values():
            self.note(str(failure))
        self._proxy.failures.clear()
        notes, self._notes = [f"[{note}]" for note in self._notes], []
        return "\n".join([(await self.page.title())[:200], self.page.url[:300], *notes]).strip()

    async def screenshot(self, full_page: bool) -> list[str | Image]:
        shoot = partial(self.page.screenshot, timeout=LOAD_SECONDS * 1000)
        if not full_page:
            return [await self.heading(), Image(await shoot())]
        from remit.tools.desktop.images import slices

        height = max(int(await self.page.evaluate(_PAGE_HEIGHT)), HEIGHT)
        shown = min(height, SLICE_HEIGHT * MAX_SLICES)
        if shown < height:
            self.note(f"The top {shown} of {height} pixels.")
        png = await shoot(full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": shown})
        return [await self.heading(), *await call_off_loop(slices, png, SLICE_HEIGHT)]

    def note(self, text: str) -> None:
        if len(self._notes) < MAX_NOTES and text[:300] not in self._notes:
            self._notes.append(text[:300])

    def _requested(self, request: Request) -> None:
        if request.resource_type not in ("eventsource", "media"):
            self._loading.add(request)

    async def _opened(self, page: Page) -> None:
        page.on("crash", lambda page: self._crashed.add(page))
        page.on("download", lambda download: self.note(f"Not downloaded: {download.url}"))
        if len(self._tabs.pages) > MAX_TABS:
            self.note(f"A new tab was closed: the limit is {MAX_TABS}.")
            with suppress(Error):
                await page.close()
        elif len(self._tabs.pages) > 1:
            self.note("This is a new tab. Going back closes it.")

    async def _accept(self, dialog: Dialog) -> None:
        self.note(f"Accepted a dialog ({dialog.type}): {dialog.message}")
        with suppress(Error):
            await dialog.accept(dialog.default_value)
