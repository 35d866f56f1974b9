"""Turn an open file into the text that a model reads, a piece at a time."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from remit.core.errors import ToolError
from remit.tools.files.textfile import IF_UTF16, codec_name

MAX_NOTEBOOK = 512 << 20
_CHUNK = 1 << 16


def text_chunks(file: BinaryIO, name: str, encoding: str) -> Iterator[str]:
    """Yield pieces, none of them empty. With an `encoding`, any file is taken as plain text."""
    if not encoding and file.read(5) == b"%PDF-":
        from remit.tools.pdf import pdf_pages

        return pdf_pages(file)
    if (
        not encoding
        and name.lower().endswith(".ipynb")
        and file.seek(0, io.SEEK_END) <= MAX_NOTEBOOK
    ):
        from remit.tools.files.notebooks import render

        file.seek(0)
        if cells := render(file.read().removeprefix(codecs.BOM_UTF8)):
            return iter([cells])
    file.seek(0)
    return _plain_text(file, name, encoding)


def _plain_text(file: BinaryIO, name: str, encoding: str) -> Iterator[str]:
    """Leave out a BOM, and give line feeds for line ends that are bare CRs."""
    pieces = codecs.iterdecode(
        iter(lambda: file.read(_CHUNK), b""), codec_name(encoding), "replace"
    )
    try:
        first = next(pieces, "").removeprefix("\ufeff")
    except UnicodeError:
        raise ToolError(f"{name} is not {encoding} text. With no BOM, try utf-16-le.") from None
    if "\0" in first[:8192]:
        raise ToolError(f"{name} ({file.seek(0, io.SEEK_END):,} bytes) is binary. {IF_UTF16}")
    # Among line feeds, a bare CR is a progress bar's, and other tools count no line for it.
    cr_only = "\n" not in first and ("\r" in first[:-1] or len(first) < _CHUNK // 4)
    for piece in filter(None, chain([first], pieces)):
        yield piece.replace("\r", "\n") if cr_only else piece
