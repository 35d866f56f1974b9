"""Turn an open file into the text that a model reads, a piece at a time."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from remit.core.errors import ToolError
from remit.tools.files.textfile import IF_UTF16, codec_name

_CHUNK = 1 << 16


def text_chunks(file: BinaryIO, name: str, encoding: str) -> Iterator[str]:
    """Yield pieces, none of them empty, with no BOM and with line feeds for bare CR line ends."""
    pieces = codecs.iterdecode(
        iter(lambda: file.read(_CHUNK), b""), codec_name(encoding), "replace"
    )
    try:
        first = next(pieces, "").removeprefix("\ufeff")
    except UnicodeError:
        raise ToolError(f"{name} has no BOM. Give its byte order, as in utf-16-le.") from None
    if "\0" in first[:8192]:
        raise ToolError(f"{name} ({file.seek(0, io.SEEK_END):,} bytes) is binary. {IF_UTF16}")
    # Among line feeds, a bare CR is a progress bar's, and other tools count no line for it.
    cr_only = "\n" not in first and ("\r" in first[:-1] or len(first) < _CHUNK // 4)
    for piece in filter(None, chain([first], pieces)):
        yield piece.replace("\r", "\n") if cr_only else piece
