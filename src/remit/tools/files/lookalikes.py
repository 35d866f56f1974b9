"""Explain why two texts that look the same are not: a curly quote, or a no-break space."""

import unicodedata

_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\xad\u200b\u200c\u200d\u200e\u200f\u2060\ufe0f\ufeff", "")
)


def skeleton(text: str) -> str:
    """Reduce text to what a reader tells apart: plain characters, and no white space."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text).translate(_PLAIN)
    return "".join(text.split())


def name_differences(actual: str, given: str) -> str:
    """Name the look-alike characters that only one of the texts has. Starts with a space."""
    sentences = ""
    for owner, text, other in (("It has", actual, given), ("You gave", given, actual)):
        odd = [c for c in dict.fromkeys(text) if _is_odd(c) and c not in other]
        if odd:
            names = (f"U+{ord(c):04X} {unicodedata.name(c, '')}".strip() for c in odd[:5])
            sentences += f" {owner} {', '.join(names)}."
    return sentences


def _is_odd(character: str) -> bool:
    if character.isascii():
        return False
    return skeleton(character) != character or bool(unicodedata.combining(character))
