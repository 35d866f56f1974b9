"""Make a call's arguments fit to keep: secrets masked, and large values cut."""

import os
import re
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import msgspec

from remit.core.audit import CUT, MASK
from remit.core.tool import to_json

MAX_TEXT = 2000
# For all the arguments of one call. Short ones are always kept, since paths and hosts are short.
MAX_TOTAL = 16_000
_SHORT = 300
_MAX_ITEMS = 200
_MAX_DEPTH = 20
# A secret that the cut would split is still seen whole.
_MARGIN = 500

# A process's command line can lose every doubtful word, but a record must stay readable. So a
# name counts only by its end: `api_key` and `githubToken`, not `key` or `max_tokens`.
_NAME = (
    r"(?:passw(?:or)?d|passphrase|secret|token|(?:api|access|secret|private|auth)[_-]?key"
    r"|authorization|credentials?|cookie|signature|[_-](?:pass|pwd|auth|dsn|pat)|(?-i:_KEY))"
)
# Most text has none of these, and then the slower patterns are neither compiled nor run.
_CLUES = re.compile(
    r"pass|pwd|secret|token|key|auth|cred|cookie|sig|dsn|_pat|bearer|@|-u|mysql"
    r"|sk-|_live_|gh[pousr]_|glpat-|xox|akia|asia|aiza|eyj|hf_|npm_|pypi-"
)
# In the name of a variable. Whole words, so that `GIT_AUTHOR_NAME` and `KEYMAP` are not taken.
_SECRET_WORDS = {
    *("pass", "passwd", "password", "passphrase", "pwd", "pw", "pin", "pat", "psk", "otp", "salt"),
    *("secret", "secrets", "token", "key", "keys", "apikey", "auth", "authorization", "bearer"),
    *("credential", "credentials", "creds", "cookie", "signature", "dsn", "header", "headers"),
    "webhook",
}
_LABELS = ("name", "key", "header", "selector", "element", "target")
_CONTENTS = frozenset(("value", "text"))
_VALUE = r"""(?:"[^"\n]*"?|'[^'\n]*'?|[^\s"'&;,]+)"""
# In each, the first group is kept and the rest is masked.
_SHAPES = (
    r"(-----BEGIN [A-Z\d ]{0,30}PRIVATE KEY(?: BLOCK)?-----)(?:[^-]|-(?!----))*",
    # A header ends where the next command begins, or `echo cookie: a; ...` would hide that one.
    r"(?i)((?:authorization|cookie)\\?[\"']? ?[:=] ?\\?[\"']?)"
    r"[^\n\"';|&]+(?:; ?[\w.-]+=[^\s\"';|&]*)*",
    r"(?i)(\bbearer )[\w.~+/=-]{8,}",
    rf"(?i)({_NAME}\\?[\"']? {{0,3}}[:=](?![:=]) {{0,3}}\\?)(?!\$|\*\*\*){_VALUE}",
    rf"(?i)(--[\w-]{{0,40}}{_NAME} +)(?![$-]){_VALUE}",
    r"(?i)([?&](?:key|sig|auth)=)[^\s\"'&#]+",
    r"(://[^\s/:@]{0,100}:)[^\s/]{1,400}(?=@)",
    r"(https?://)[^\s/:@]{16,400}(?=@)",
    r"(\s(?:-u|--user)[ =]?[\"']?[^\s:\"']{0,100}:)(?![\d$]\w{0,20}(?:\s|$))[^\s\"']+",
    rf"(\bmysql\w* [^\n|;&]{{0,300}}?(?<= )-p){_VALUE}",
    r"()\b(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza|hf_|npm_|pypi-)"
    r"(?=[\w-]{0,200}[A-Z\d])[\w-]{20,}",
    r"()\b(?:(?:AKIA|ASIA)[A-Z\d]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
)


@cache
def _patterns() -> tuple[re.Pattern[str], list[re.Pattern[str]]]:
    name = re.compile(rf"(?i)(?:{_NAME}|^(?:pass|pwd|auth|pin|otp))$")
    return name, [re.compile(shape) for shape in _SHAPES]


def mask_variables() -> Callable[[str], str]:
    """Make a function that masks the values of this process's secret variables."""
    known = [
        value
        for name, value in os.environ.items()
        # A path only says where a secret is.
        if not _SECRET_WORDS.isdisjoint(_words(name))
        and not value.startswith("/")
        and len(value) >= 6
    ]
    longest_first = sorted(known, key=len, reverse=True)

    def mask(text: str) -> str:
        for value in longest_first:
            text = text.replace(value, MASK)
        return text

    return mask


def _words(variable: str) -> list[str]:
    name = variable.lower()
    # As in `PGPASSWORD` and `SSHPASS`.
    joined = [end for end in ("password", "pass", "secret", "token", "key") if name.endswith(end)]
    return [*name.split("_"), *joined]


def keepable(arguments: Any, mask_known: Callable[[str], str]) -> Any:
    """Return a copy for the record. `mask_known` sees each text whole, before it is cut."""
    return _Copier(mask_known).copy(arguments, 0, False)


class _Copier:
    def __init__(self, mask_known: Callable[[str], str]) -> None:
        self._mask_known = mask_known
        self._room = MAX_TOTAL

    def copy(self, value: Any, depth: int, secret: bool) -> Any:
        """In a `secret` value every text is masked. Numbers stay, since a rule may test them."""
        if isinstance(value, str):
            self._room -= 8 * secret
            return MASK if secret and value else self._text(value)
        self._room -= 8
        if value is None or isinstance(value, float):
            return value
        if isinstance(value, int):
            return value if value.bit_length() <= 64 else CUT
        if depth > _MAX_DEPTH or (depth and self._room < -MAX_TOTAL):
            return CUT
        if isinstance(value, dict):
            return self._mapping(value, depth, secret)
        if isinstance(value, list | tuple):
            kept = [
                self.copy(item, depth + 1, secret or _is_secret_option(before))
                for before, item in pairwise((None, *value[:_MAX_ITEMS]))
            ]
            return kept + [CUT] * (len(value) > _MAX_ITEMS)
        # An object that a Python caller passed.
        try:
            return self.copy(msgspec.json.decode(to_json(value)), depth + 1, secret)
        except Exception:
            return CUT

    def _mapping(self, mapping: dict[Any, Any], depth: int, secret: bool) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        # As in `{"name": "API_KEY", "value": ...}`, or typing into the field `#password`.
        labelled = not _CONTENTS.isdisjoint(mapping) and any(
            isinstance(label := mapping.get(key), str)
            and _names_secret(label[-100:].rstrip("]'\""))
            for key in _LABELS
        )
        for count, (key, value) in enumerate(mapping.items()):
            if count == _MAX_ITEMS:
                return kept | {CUT: CUT}
            name = str(key)
            hidden = secret or _names_secret(name[-100:]) or (labelled and name in _CONTENTS)
            kept[self._text(name)] = self.copy(value, depth + 1, hidden)
        return kept

    def _text(self, text: str) -> str:
        limit = max(_SHORT, min(MAX_TEXT, self._room))
        whole = self._mask_known(text)
        text = whole[: limit + _MARGIN]
        if _has_clue(text):
            for shape in _patterns()[1]:
                text = shape.sub(_masked, text)
        if len(text) > limit or len(whole) > limit + _MARGIN:
            text = text[:limit] + CUT
        self._room -= len(text) + 4
        return text


def _masked(found: re.Match[str]) -> str:
    return found[1] + MASK


def _has_clue(text: str) -> bool:
    return bool(_CLUES.search(text.lower()))


def _is_secret_option(item: Any) -> bool:
    """Tell whether the next item of a command's arguments is a secret, as after `--password`."""
    return isinstance(item, str) and item.startswith("--") and _names_secret(item[-100:])


# The same few names come with every call.
@lru_cache(maxsize=1024)
def _names_secret(name: str) -> bool:
    if name.lower() not in ("pin", "otp") and not _has_clue(name):
        return False
    return bool(_patterns()[0].search(name))
