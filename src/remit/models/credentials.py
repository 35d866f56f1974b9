"""Read a provider's key from the environment, as the headers that carry it."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

from remit.core.errors import ConfigError

_ANTHROPIC_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"


class Credentials(Struct, frozen=True):
    headers: dict[str, str]
    # The values to remove from error text.
    secrets: list[str]
    # The variables to check when the provider refuses them.
    source: str


def has_key(variables: Sequence[str]) -> bool:
    return any(os.environ.get(variable, "").strip() for variable in variables)


def read_credentials(provider: str, variables: Sequence[str]) -> Credentials:
    keys = {name: key for name in variables if (key := os.environ.get(name, "").strip())}
    for name, key in keys.items():
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{name} holds a character that no key has. Copy it again.")
    headers: dict[str, str] = {}
    for name, key in keys.items():
        if name == "ANTHROPIC_API_KEY":
            headers["x-api-key"] = key
        else:
            headers.setdefault("authorization", f"Bearer {key}")
    secrets = list(keys.values())
    if provider == "anthropic":
        custom = _custom_headers()
        headers = {"anthropic-version": "2023-06-01", **headers, **custom}
        # A gateway's key is the last word, after any scheme such as `Bearer`.
        secrets += [value.rpartition(" ")[2] for value in custom.values()]
    return Credentials(headers, secrets, " or ".join(keys or variables))


def _custom_headers() -> dict[str, str]:
    headers = {}
    for line in filter(str.strip, os.environ.get(_ANTHROPIC_HEADERS, "").splitlines()):
        if not (header := re.fullmatch(r"([\w.-]+) *:([\t -~]*)", line.strip(), re.ASCII)):
            # The line may hold a key, so the error does not quote it.
            raise ConfigError(f"Each line of {_ANTHROPIC_HEADERS} must be `Name: value`, in ASCII.")
        headers[header[1].lower()] = header[2].strip()
    return headers
