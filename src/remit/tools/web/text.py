"""Turn a response into text: HTML into Markdown, and a PDF page by page."""

import io
import re
import threading
import time
from collections.abc import Iterator

from w3lib.encoding import html_to_unicode

from remit.core.errors import ToolError
from remit.tools.pdf import pdf_pages
from remit.tools.web.client import Reply

MAX_HTML_BYTES = 20 << 20
PDF_SECONDS = 60
# A page that waits longer before it moves on is there to be read, as before a log-out.
MAX_REFRESH_SECONDS = 10
_HEAD_BYTES = 64 << 10
_HTML_TYPES = ("text/html", "application/xhtml+xml")


class Document:
    """Text that is extracted only as far as it is read, since a PDF's pages are slow."""

    def __init__(self, url: str, text: str, pages: Iterator[str] | None = None) -> None:
        self.url = url
        self._text = text
        self._pages = pages
        self._reading = threading.Lock()

    def read(self, wanted: int) -> tuple[str, bool]:
        """Return more than `wanted` characters if there are any, and whether that is all."""
        deadline = time.monotonic() + PDF_SECONDS
        with self._reading:
            while self._pages and len(self._text) <= wanted:
                if time.monotonic() > deadline:
                    raise ToolError(f"Reading the PDF took more than {PDF_SECONDS} seconds.")
                if page := next(self._pages, None):
                    self._text += page
                else:
                    self._pages = None
            return self._text, self._pages is None


def is_binary(reply: Reply) -> bool:
    return _is_pdf(reply) or "\0" in decode(reply, 4096)


def decode(reply: Reply, size: int | None = None) -> str:
    """The byte-order mark, the header or the page's own tag names the encoding; else UTF-8."""
    content_type = reply.header("content-type")
    if reply.media_type and not reply.media_type.endswith(("html", "xml")):
        # In other text, a tag is only being quoted. The first charset in a header counts.
        content_type += "; charset=utf-8"
    return html_to_unicode(content_type, reply.body[:size])[1]


def open_document(reply: Reply) -> Document:
    if _is_pdf(reply):
        return Document(reply.url, "", pdf_pages(io.BytesIO(reply.body)))
    if is_binary(reply):
        raise ToolError(f"{reply.url} is {reply.media_type or 'binary data'}, not text or a PDF.")
    return Document(reply.url, _markdown(reply) if _is_html(reply) else decode(reply))


def meta_refresh(reply: Reply) -> str:
    """Return the address of another page that this one sends its reader on to, if any."""
    head = decode(reply, _HEAD_BYTES) if reply.status == 200 and _is_html(reply) else ""
    if "refresh" not in head.lower():
        return ""
    from w3lib.html import get_meta_refresh  # Slow to import.

    seconds, address = get_meta_refresh(head, reply.url)
    if seconds is None or address is None or seconds > MAX_REFRESH_SECONDS:
        return ""
    return "" if address.partition("#")[0] == reply.url.partition("#")[0] else address


def _is_html(reply: Reply) -> bool:
    if reply.media_type:
        return reply.media_type in _HTML_TYPES
    return decode(reply, 4096).lstrip().startswith("<")


def _is_pdf(reply: Reply) -> bool:
    return reply.body.startswith(b"%PDF-") or (
        reply.media_type == "application/pdf" and b"%PDF-" in reply.body[:1024]
    )


def _markdown(reply: Reply) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    if len(reply.body) > MAX_HTML_BYTES:
        raise ToolError(f"The page is larger than the limit of {MAX_HTML_BYTES >> 20} MB of HTML.")
    options = ConversionOptions(
        base_url=reply.url,
        compact_tables=True,
        # Or ten cubed would read as 103.
        sup_symbol="<sup>",
        sub_symbol="<sub>",
        inline_data_media="alt_text_only",
        hidden_content="reachable",
        exclude_selectors=["nav", "[role=navigation]", "svg"],
        # Its guesses at clutter drop headings, and whole pages that sit in one form.
        preprocessing=PreprocessingOptions(enabled=False),
    )
    try:
        result = convert(decode(reply), options)
    except Exception as error:  # The library's errors share no base class.
        raise ToolError(f"The page's HTML cannot be read: {error}") from None
    text = result.content or ""
    # Of the front matter, which lists every meta tag, only the title is worth its tokens.
    # A page's own opening rule has a blank line after it.
    if re.match("---\n.", text) and (end := text.find("\n---\n")) > 0:
        titles = [line for line in text[:end].split("\n") if line.startswith("title: ")]
        text = "\n".join([*titles[:1], text[end + 5 :]])
    warnings = dict.fromkeys(f"[{warning.message}]" for warning in result.warnings)
    return "\n".join([*list(warnings)[:3], text.strip()])
