"""A PDF's text, page by page."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from remit.core.errors import ToolError

if TYPE_CHECKING:
    from pypdf import PageObject

MAX_PDF_PAGE_BYTES = 10 << 20


def pdf_pages(file: BinaryIO) -> Iterator[str]:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    # Unless it has a handler, pypdf prints a line for each flaw that it works around.
    logger = logging.getLogger("pypdf")
    logger.handlers = logger.handlers or [logging.NullHandler()]
    try:
        pages = PdfReader(file).pages
        for number, page in enumerate(pages, 1):
            yield f"[Page {number} of {len(pages)}]\n{_page_text(page)}\n\n"
    except FileNotDecryptedError:
        raise ToolError("The PDF needs a password.") from None
    except Exception as error:  # A damaged file can raise nearly anything.
        raise ToolError(f"The PDF cannot be read: {error}") from None


def _page_text(page: PageObject) -> str:
    from pypdf import apply_configuration
    from pypdf.errors import LimitReachedError

    streams = ("array_based_stream", "brotli", "lzw", "run_length", "zlib")
    limits = {f"{stream}_maximum_output_length": MAX_PDF_PAGE_BYTES for stream in streams}
    try:
        with apply_configuration(None, **limits):
            return page.extract_text().strip() or "[No text; it may be a scan.]"
    except LimitReachedError:
        return f"[Skipped: too complex, or past the limit of {MAX_PDF_PAGE_BYTES >> 20} MB a page.]"
