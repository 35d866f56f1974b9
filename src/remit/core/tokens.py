"""Count the tokens of tool definitions as Chat Completions sends them, with o200k."""

from functools import cache
from typing import Any

import msgspec

from remit.core.tool import ToolSpec


@cache
def _encoding() -> Any:
    """The library builds its tables anew at each call."""
    from bpe_openai import get_encoding

    return get_encoding("o200k_base")


def count_tokens(text: str) -> int:
    return len(_encoding().encode_ordinary(text))


def spec_tokens(spec: ToolSpec) -> int:
    return count_tokens(msgspec.json.encode({"type": "function", "function": spec}).decode())
