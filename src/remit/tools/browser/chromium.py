"""Start and stop the session's Chromium, with no way out but the egress proxy."""

import asyncio
import os
import tempfile
from contextlib import AsyncExitStack, suppress

import psutil
from playwright.async_api import Browser, Error, Playwright, ProxySettings, async_playwright
from pyreqwest.http import Url

from remit.context.session import SessionView
from remit.core.errors import ToolError
from remit.core.events import Notice

# A page with as many elements as can be read takes about two thirds of this.
MAX_PAGE_MB = 1024
FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    # Chromium would describe every form to Google. It also asks for updates, despite the above.
    "--autofill-server-url=about:blank",
    "--component-updater=url-source=about:blank",
    # A proxy carries no UDP, so these would go around it.
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    # Only the proxy looks names up, since a DNS query can carry data out.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_PASSED_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "FONTCONFIG_FILE")


def proxy_settings(proxy_url: str) -> ProxySettings:
    url = Url(proxy_url)
    # Chromium sends loopback and link-local requests straight out unless told otherwise.
    return {
        "server": url.origin_ascii,
        "bypass": "<-loopback>",
        "username": url.username,
        "password": url.password,
    }


async def start_chromium(session: SessionView, program: str, cleanup: AsyncExitStack) -> Browser:
    """Playwright's driver ends Chromium when its pipe closes, so a killed Remit leaves none."""
    home = cleanup.enter_context(
        tempfile.TemporaryDirectory(prefix="remit-browser-", ignore_cleanup_errors=True)
    )
    # Pages get proxies of their own. Chromium's own requests come here, and lack the password.
    proxy = await cleanup.enter_async_context(session.egress.proxy())
    dead_end: ProxySettings = {"server": Url(proxy.url).origin_ascii, "bypass": "<-loopback>"}
    playwright = await _start_driver(cleanup)
    environment = {name: os.environ[name] for name in _PASSED_VARIABLES if name in os.environ}

    async def launch(sandbox: bool) -> Browser:
        return await playwright.chromium.launch(
            executable_path=program,
            args=FLAGS,
            env={**environment, "HOME": home},
            proxy=dead_end,
            chromium_sandbox=sandbox,
            # Ctrl-C ends a turn, not the session.
            handle_sigint=False,
            timeout=60_000,
        )

    # Chromium's sandbox does not start as root, or without user namespaces or its setuid helper.
    for sandbox in (True, False) if os.geteuid() else (False,):
        try:
            browser = await launch(sandbox)
            break
        except Error as error:
            if not sandbox or "sandboxing failed" not in error.message:
                raise ToolError(f"{program} did not start: {first_line(error)}") from None
    if not sandbox:
        session.emit(Notice("Chromium's own sandbox cannot start here, so pages run without it."))
    cleanup.callback(asyncio.create_task(_limit_memory(browser)).cancel)
    return browser


async def _limit_memory(browser: Browser) -> None:
    """End a page that grows without bound. It is too busy to be asked, so look from outside."""
    with suppress(Error):
        devtools = await browser.new_browser_cdp_session()
        while True:
            await asyncio.sleep(0.25)
            for found in (await devtools.send("SystemInfo.getProcessInfo"))["processInfo"]:
                with suppress(psutil.Error):
                    process = psutil.Process(found["id"])
                    size = process.memory_info().rss >> 20
                    too_large = found["type"] == "renderer" and size > MAX_PAGE_MB
                    # Where Chromium runs in a container, its numbers name other processes here.
                    if too_large and psutil.Process() in process.parents():
                        process.kill()


async def _start_driver(cleanup: AsyncExitStack) -> Playwright:
    starting = asyncio.ensure_future(async_playwright().start())

    async def stop() -> None:
        with suppress(Error):
            await (await starting).stop()

    # Cancelled half way, the start would leave its process behind.
    cleanup.push_async_callback(stop)
    return await asyncio.shield(starting)


def first_line(error: Error) -> str:
    """Playwright's message, less the name of its method and its log."""
    return error.message.partition("\n")[0].split(": ", 1)[-1].removeprefix("Error: ")
