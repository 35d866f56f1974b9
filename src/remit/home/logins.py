"""Take the login out of an address, and leave where it points."""

import re

_ADDRESS = re.compile(r"([a-z][\w+.-]*://)(?:[^/\s]*@)?([^/\s?]*)([^\s?]*)(?:\?[^\s,|]*)?", re.I)
# Some registries take a token as a folder of the address.
_TOKEN_IN_PATH = re.compile(r"(?<=/t/)[\w-]{16,}|(?<=/)(?=\w*\d)(?=\w*[A-Za-z])[^\W_]{16,}(?=/|$)")


def without_login(text: str) -> str:
    """Apply to every address in the text."""
    # A list of addresses may be joined by `,` or `|`, which a password can hold too.
    parts = re.split(r"(?<=[,|])(?=[a-z][\w+.-]*://)", text)
    return "".join(_ADDRESS.sub(_bare, part) for part in parts)


def _bare(address: re.Match[str]) -> str:
    return address[1] + address[2] + _TOKEN_IN_PATH.sub("token-withheld", address[3])
