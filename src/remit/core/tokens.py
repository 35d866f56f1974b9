"""Count the tokens of tool definitions as Chat Completions sends them, with o200k."""

import msgspec

from remit.core.tool import ToolSpec


def count_tokens(text: str) -> int:
    from bpe_openai import get_encoding

    return len(get_encoding("o200k_base").encode_ordinary(text))


def spec_tokens(spec: ToolSpec) -> int:
    return count_tokens(msgspec.json.encode({"type": "function", "function": spec}).decode())
