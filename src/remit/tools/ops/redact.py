"""Show a process's command line without the secrets on it.

A secret has no fixed shape, so this shows what looks like an option, a path, a number or a plain
word, and masks everything else.
"""

import os
import re
from collections.abc import Sequence

MASK = "***"
_MAX_WORDS = 100
_SECRET_NAME = re.compile(
    r"pass|pwd|(?<![a-z])(pw|pin|pat|psk|otp)(?![a-z])|secret|token|key|auth|cred|bearer|cookie"
    r"|signature|dsn|header|webhook|salt",
    re.I,
)
# Short options that carry a password or a key in common programs, such as mysql, curl and redis.
_SECRET_OPTION = re.compile(r"-[pPawkKuUHbt]")
_OPTION = re.compile(r"--[A-Za-z][A-Za-z_.-]{0,40}\d?|-[A-Za-z][A-Za-z_.-]{0,40}|--?")
_URL = re.compile(r"([a-z][a-z0-9+.:-]{0,30}://)(.*@)?([\w.:\[\]-]*)(.*)", re.S)
_PIECE = re.compile(
    r"[A-Z]?[a-z]{0,19}([A-Z][a-z]{2,19}){0,4}\d{0,2}|[A-Z]{1,12}|\d{1,5}"
    r"|[A-Za-z]{0,3}\d{1,4}[kmgKMG]"  # A size, as in -Xmx512m.
)


def secret_values() -> list[str]:
    """The values of this process's own secret variables, which are masked wherever they appear."""
    return [
        value
        for name, value in os.environ.items()
        if _SECRET_NAME.search(name) and len(value) >= 6 and not value.startswith("/")
    ]


def redact(argv: Sequence[str], known: Sequence[str]) -> str:
    words = [word for word in argv if word]
    # A program that sets its own title puts the whole line in one argument.
    is_title = len(words) == 1
    words = words[0].split() if is_title else words
    shown, after_secret = [], False
    for word in words[:_MAX_WORDS]:
        if after_secret or any(value in word for value in known):
            shown.append(MASK)
        else:
            shown.append(_word(word))
        # In a title there is no telling where a secret with spaces ends.
        names_secret = _names_secret(word) and word != words[0]
        if is_title and (names_secret or shown[-1].endswith(MASK)):
            return " ".join(shown) + " …" * (len(shown) < len(words))
        after_secret = names_secret
    return " ".join(shown) + " …" * (len(words) > _MAX_WORDS)


def _names_secret(word: str) -> bool:
    if re.fullmatch(r"-[A-Za-z]{0,3}[puH]", word) or _SECRET_OPTION.fullmatch(word):
        return True
    return bool(re.fullmatch(r"[\w.:-]{1,60}", word) and _SECRET_NAME.search(word))


def _word(word: str) -> str:
    if _SECRET_OPTION.match(word) and len(word) > 2:
        return word[:2] + MASK
    name, equals, value = word.partition("=")
    if equals and _OPTION.fullmatch(name):
        return f"{name}={MASK if _SECRET_NAME.search(name) else _value(value)}"
    if equals and re.fullmatch(r"[A-Za-z_]{1,40}", name) and value.strip("="):
        # It is a variable, and no variable's value is shown.
        return f"{name}={MASK}"
    return _value(word)


def _value(word: str) -> str:
    if url := _URL.fullmatch(word):
        scheme, login, host, rest = url.groups("")
        return scheme + (login and f"{MASK}@") + _value(host) + (rest and f"/{MASK}")
    if word.startswith("/") and word.isprintable() and os.path.lexists(word):
        return word
    pieces = re.split(r"[/._:,-]", word)
    # A colon may join a user to a password; before a port or after a title it is harmless.
    has_login = re.search(r":.*[^\d:]", word)
    if len(word) <= 200 and not has_login and all(map(_PIECE.fullmatch, pieces)):
        return word
    return MASK
