"""The page, in one Chromium. With REMIT_TEST_SCREENSHOTS set to a folder, views are saved there."""

import asyncio
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.server.helpers import OWNER
from tests.site import require_browser
from tests.support import require

AXE = Path(__file__).parents[1] / "node_modules/axe-core/axe.min.js"
SCREENS = {
    "desktop": {"viewport": {"width": 1360, "height": 760}},
    "phone": {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True},
}


@pytest.fixture(scope="session")
def chromium():
    """Each test has its own event loop, so they share the browser's process and connect to it."""
    require_browser()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        options = ["--headless", "--no-sandbox", "--remote-debugging-port=0", "--disable-gpu"]
        options += ["--disable-background-networking", "--disable-component-update"]
        # With no screen, Chromium would report that there is no mouse.
        options += ["--blink-settings=primaryPointerType=4,availablePointerTypes=4"]
        command = [shutil.which("chromium"), *options, f"--user-data-dir={folder}", "about:blank"]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            port = Path(folder, "DevToolsActivePort")
            while not (port.exists() and (lines := port.read_text().split())):
                assert process.poll() is None, "Chromium did not start."
                time.sleep(0.05)
            yield f"http://127.0.0.1:{lines[0]}"
        finally:
            process.terminate()
            process.wait()


class Tab:
    """A Playwright page, with the steps that the tests share."""

    def __init__(self, page, screen, faults):
        self._page, self.screen, self.addresses = page, screen, []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: self.addresses.append(request.url))

    def __getattr__(self, name):
        return getattr(self._page, name)

    async def open(self, http, address="#/chat"):
        await self.goto(f"{http.base_url}/#token={OWNER}")
        await self.locator("#matrix table").wait_for()
        await self.goto(f"{http.base_url}/{address}")

    def button(self, name):
        return self.get_by_role("button", name=name, exact=True)

    async def use(self, control):
        await (control.tap() if self.screen == "phone" else control.click())

    async def press(self, name):
        await self.use(self.button(name))

    async def visit(self, name):
        await self.use(self.get_by_role("link", name=name).first)

    async def send(self, message):
        await self.locator("#message").fill(message)
        await self.press("Send")

    async def sees(self, text):
        await self.get_by_text(text).filter(visible=True).first.wait_for()

    async def idle(self):
        await self.locator("#send:enabled").wait_for()

    async def texts(self, selector):
        return await self.locator(selector).all_inner_texts()

    async def check(self, name):
        """Fail on a serious fault of accessibility, or on a page wider than the screen."""
        if folder := os.environ.get("REMIT_TEST_SCREENSHOTS"):
            await self.screenshot(path=f"{folder}/{name}-{self.screen}.png")
        require(AXE.exists(), "needs axe-core: npm install --no-package-lock --prefix tests/server")
        await self.evaluate(f"window.axe || void (() => {{{AXE.read_text()}\n}})()")
        found = (await self.evaluate("axe.run({preload: false})"))["violations"]
        serious = (each for each in found if each["impact"] in ("serious", "critical"))
        assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == []
        width = await self.evaluate("document.documentElement.scrollWidth")
        assert width <= self.viewport_size["width"]


@pytest.fixture(params=SCREENS)
async def new_tab(request, chromium):
    from playwright.async_api import async_playwright

    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.connect_over_cdp(chromium)
        context = await browser.new_context(**SCREENS[request.param])

        async def new_tab():
            return Tab(await context.new_page(), request.param, faults)

        yield new_tab
        await context.close()
    assert faults == []


@pytest.fixture
async def tab(new_tab):
    return await new_tab()


@pytest.fixture
def slowly(monkeypatch):
    """`say = slowly()` makes the next reply stream each text given to `say`, up to a `None`."""
    from remit.core.events import TextDelta
    from remit.core.messages import AssistantMessage
    from remit.testing import _Chat

    def start():
        pieces, scripted = asyncio.Queue(), _Chat.reply

        async def reply(chat, history, emit):
            monkeypatch.setattr(_Chat, "reply", scripted)
            text = ""
            while (piece := await pieces.get()) is not None:
                text += piece
                emit(TextDelta(piece))
            return AssistantMessage(text)

        monkeypatch.setattr(_Chat, "reply", reply)
        return pieces.put_nowait

    return start
