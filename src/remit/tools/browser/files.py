"""Chromium opens no `file:` address itself: it gets what the grant lets the agent read."""

import mimetypes
import os
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from playwright.async_api import Browser, Error
from pyreqwest.http import Url

from remit.context.session import CallContext
from remit.core.calling import call_off_loop
from remit.core.errors import ToolError
from remit.tools.files.fileio import open_readable
from remit.tools.web.client import MAX_BYTES, file_path


@asynccontextmanager
async def serving_files(
    context: CallContext, browser: Browser, note: Callable[[str], None]
) -> AsyncIterator[None]:
    """This works on the whole browser, because Playwright's routes miss a new tab's first page."""
    devtools = await browser.new_browser_cdp_session()

    async def serve(paused: dict[str, Any]) -> None:
        request = {"requestId": paused["requestId"]}
        with suppress(Error):
            try:
                answer = await call_off_loop(_answer, context, paused["request"]["url"])
            except (ToolError, OSError, ValueError) as error:
                note(str(error))
                await devtools.send("Fetch.failRequest", {**request, "errorReason": "AccessDenied"})
            else:
                await devtools.send("Fetch.fulfillRequest", {**request, **answer})

    devtools.on("Fetch.requestPaused", serve)
    await devtools.send("Fetch.enable", {"patterns": [{"urlPattern": "file:*"}]})
    try:
        yield
    finally:
        with suppress(Error):
            await devtools.detach()


def _answer(context: CallContext, url: str) -> dict[str, Any]:
    path = file_path(Url(url))
    with open_readable(context, path) as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise ToolError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB.")
        body = b64encode(file.read(MAX_BYTES)).decode()
    content_type = {"name": "Content-Type", "value": mimetypes.guess_type(path)[0] or "text/plain"}
    return {"responseCode": 200, "responseHeaders": [content_type], "body": body}
