"""Adapt a JSON Schema to a provider.

Where a provider cannot express a rule, the schema sent for a tool is wider than the original, and
the gate still checks calls by the original.
"""

import re
from typing import Literal

from remit.models.schemas.clean import Schema, Unfixable, clean
from remit.models.schemas.gemini import for_gemini
from remit.models.schemas.subsets import for_output, is_strict, simplify

__all__ = ["Dialect", "Schema", "Unfixable", "adapt", "for_output", "is_strict", "simplify"]

Dialect = Literal["openai", "anthropic", "gemini"]
_ANTHROPIC_KEY = r"[a-zA-Z0-9_.-]{1,64}"


def adapt(schema: Schema, dialect: Dialect) -> Schema:
    try:
        adapted = clean(schema)
        if dialect == "gemini":
            return for_gemini(adapted)
    except RecursionError:
        raise Unfixable("its schema is nested too deeply, or refers only to itself") from None
    if dialect == "anthropic":
        for key in adapted["properties"]:
            if not re.fullmatch(_ANTHROPIC_KEY, key):
                raise Unfixable(f"its argument name {key!r} does not match {_ANTHROPIC_KEY}")
    return adapted
