"""Drive a real browser, which starts with no logins and connects only through the egress check."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.core.settings import Settings
from remit.core.tool import Needs, Tool, ToolResult, needs_extra, tool

if TYPE_CHECKING:
    from pyreqwest.http import Url

    from remit.tools.browser.window import Chromium, Window

MAX_WAIT_SECONDS = 30
_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


def _program(settings: Settings) -> str:
    names = [os.path.expanduser(settings.web.chromium)] if settings.web.chromium else _PROGRAMS
    return next(filter(None, map(shutil.which, names)), "")


def _missing(settings: Settings) -> str | None:
    if _program(settings):
        return needs_extra("browser", "playwright", "PIL")(settings)
    if settings.web.chromium:
        return f"needs Chromium, but web.chromium ({settings.web.chromium}) is not a program"
    return "needs Chromium: apt install chromium, or set web.chromium to its path"


def _address(url: str) -> Url:
    from remit.tools.web.client import parse_url

    return parse_url(url, ("http", "https", "file"))


def _visit_needs(arguments: dict[str, Any]) -> Needs:
    from remit.tools.web.client import file_path

    url = _address(arguments["url"])
    return Needs(reads=[file_path(url)]) if url.scheme == "file" else Needs(urls=[str(url)])


async def _chromium(context: CallContext) -> Chromium:
    from remit.tools.browser.window import Chromium

    return await context.session.resource(Chromium)


@asynccontextmanager
async def _window(context: CallContext) -> AsyncIterator[Window]:
    from remit.tools.browser.window import browsing

    async with browsing():
        yield (await _chromium(context)).window


@asynccontextmanager
async def _acting(context: CallContext) -> AsyncIterator[Window]:
    window = (await _chromium(context)).window
    async with window.acting(context):
        yield window


async def _read(context: CallContext, offset: int = 0) -> str:
    async with _window(context) as window:
        return await window.read(context, offset)


# The window keeps its own clock, which does not run while the user is asked.
_OPTIONS: dict[str, Any] = {
    "effects": {"network"},
    "serial": True,
    "missing": _missing,
    "timeout": None,
}


@tool(**_OPTIONS, needs=_visit_needs)
async def web_screenshot(context: CallContext, url: str, full_page: bool = False) -> ToolResult:
    """Screenshot a URL."""
    from remit.tools.browser.window import browsing, new_window

    browser = await (await _chromium(context)).start(_program(context.settings))
    async with new_window(context, browser) as window:
        await window.visit(_address(url), context.call_id)
        async with browsing():
            return ToolResult(await window.screenshot(full_page))


@tool(**_OPTIONS, needs=_visit_needs)
async def browser_navigate(context: CallContext, url: str) -> str:
    """Open a URL in the browser and read it. Elements have refs, like e5."""
    window = await (await _chromium(context)).open_window(context, _program(context.settings))
    await window.visit(_address(url), context.call_id)
    return await _read(context)


@tool(**_OPTIONS)
async def browser_read_page(context: CallContext, offset: Annotated[int, Meta(ge=0)] = 0) -> str:
    """Read the open page again, or on from an offset."""
    return await _read(context, offset)


@tool(**_OPTIONS)
async def browser_click(context: CallContext, ref: str) -> str:
    """Click an element by its ref."""
    async with _acting(context) as window:
        await (await window.element(ref)).click()
    return await _read(context)


@tool(**_OPTIONS)
async def browser_type(context: CallContext, ref: str, text: str, submit: bool = False) -> str:
    """Replace a field's text. submit presses Enter."""
    async with _acting(context) as window:
        element = await window.element(ref)
        await element.fill(text)
        if submit:
            await element.press("Enter")
    return await _read(context)


@tool(**_OPTIONS)
async def browser_action(
    context: CallContext,
    action: Literal["select", "hover", "press", "scroll", "wait", "back"],
    ref: str = "",
    value: str = "",
) -> str:
    """Act on the page. select and hover need ref.

    Args:
        value: select: option; press: key, like Control+a; scroll: up or down; wait: text or seconds
    """
    if action in ("select", "hover") and not ref:
        raise ToolError(f"{action} needs a ref.")
    if action in ("select", "press") and not value:
        raise ToolError(f"{action} needs a value.")
    async with _acting(context) as window:
        if action == "select":
            await (await window.element(ref)).select_option(value)
        elif action == "hover":
            await (await window.element(ref)).hover()
        elif action == "press":
            await (await window.element(ref) if ref else window.page.keyboard).press(value)
        elif action == "scroll":
            await _scroll(window, ref, value)
        elif action == "wait":
            await _wait(window, value or "1")
        else:
            await window.back()
    return await _read(context)


async def _scroll(window: Window, ref: str, direction: str) -> None:
    from remit.tools.browser.window import HEIGHT, WIDTH

    if direction not in ("up", "down", ""):
        raise ToolError("scroll takes the value up or down, or a ref to bring into view.")
    # The wheel turns whatever is under the pointer.
    if ref:
        await (await window.element(ref)).hover()
    else:
        await window.page.mouse.move(WIDTH / 2, HEIGHT / 2)
    if direction or not ref:
        await window.page.mouse.wheel(0, HEIGHT * (-0.9 if direction == "up" else 0.9))


async def _wait(window: Window, value: str) -> None:
    if value.replace(".", "", 1).isdecimal():
        if float(value) > MAX_WAIT_SECONDS:
            raise ToolError(f"wait takes text, or up to {MAX_WAIT_SECONDS} seconds.")
        await asyncio.sleep(float(value))
    else:
        shown = window.page.get_by_text(value).filter(visible=True).first
        await shown.wait_for(timeout=MAX_WAIT_SECONDS * 1000)


@tool(**_OPTIONS)
async def browser_screenshot(context: CallContext, full_page: bool = False) -> ToolResult:
    """Screenshot the open page."""
    async with _window(context) as window:
        return ToolResult(await window.screenshot(full_page))


@tool(**_OPTIONS)
async def browser_close(context: CallContext) -> str:
    """Close the browser and drop its cookies."""
    await (await _chromium(context)).close()
    return "Closed."


TOOLS: list[Tool] = [
    web_screenshot,
    browser_navigate,
    browser_read_page,
    browser_click,
    browser_type,
    browser_action,
    browser_screenshot,
    browser_close,
]
