"""Find the secret values in a file of settings or keys.

A secret has no fixed shape. So a value is kept only if its name does not call it secret, and it
consists of what people write: words, numbers, hosts and paths.
"""

import os
import re
from collections.abc import Iterator

from remit.core.patterns import matches
from remit.masking.masker import PLACEHOLDER
from remit.masking.names import KEY_STORES, is_key

type Span = tuple[int, int]

_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*+"
    rb"(.+?)(?:(?:\s|\\[rn]){0,40}-----END |\Z)",
    re.S,
)
_ASSIGNMENT = re.compile(
    rb"""(?<![\w.-])([\w.-]++)["']?[ \t]*+(?:=|:(?=[ \t"']))[ \t]*+"""
    rb"""(?:"((?:\\.|[^"\\])*+)"(?![\w"'])|'([^']*+)'(?![\w"'])|(?![{\[]\s*["\n])(\S[^\r\n]*+))""",
    re.S,
)
_SECRET_NAME = re.compile(
    rb"passw|passphrase|passcode|secret|token|credential|apikey|privatekey|accesskey|signature"
    rb"|(?<!by)(?<!com)pass(?![a-z])|(?<![a-z])(pwd|pw|pin|pat|psk|key|keys|auth|salt|pepper|seed|mnemonic)(?![a-z])"
)
# Such a name says something about a secret, as `TOKEN_URL` does, and does not hold one.
_ABOUT_A_SECRET = re.compile(
    rb"(?<![a-z])(url|uri|host|port|path|file|dir|name|user|username|type|method|mode|provider|id"
    rb"|algorithm|ttl|expiry|expires|in|minutes|seconds|days|length|enabled|header|prefix|domain"
    rb"|expiration|lifetime|timeout|age|hours|ms|limit|size|count|budget|rounds|version|region"
    rb"|storage|driver|strategy|scheme|scope|scopes|audience|issuer|endpoint|model"
    rb"|tokenizer|(max|min)[a-z_.-]*tokens|(sort|partition|routing)[_.-]key)$"
)
_NO_SECRET = re.compile(
    rb"|true|false|yes|no|on|off|null|none|\d{1,3}|\$\{[\w:-]+\}|\$[A-Z_]+|<[a-z _-]+>|x+|\*+|\.+"
    rb"|postgres|mysql|root|admin|guest|test|dev|pass|password|secret|minioadmin|todo"
    rb"|(your|change|replace|example|dummy|placeholder|insert)[a-z _-]*",
    re.I,
)
_WORD = re.compile(
    rb"[A-Z]?[a-z]{0,20}([A-Z][a-z]{2,20}|At|By|Id){0,4}\d{0,4}|[A-Z]{1,14}\d{0,4}|\d{1,12}|\w{1,5}"
    # Names such as PostgreSQL, HTTPServer and utf8mb4.
    rb"|[A-Z][a-z]{3,12}[A-Z]{2,4}|[A-Z]{3,5}[a-z]{4,12}|[a-z]{3}\d[a-z]{2,3}\d?"
)
_URL_LOGIN = re.compile(rb"://(?:[^\s/:@]*+:([^\s]{1,500})|([^\s/:@]++))@[\w\[]")
_PARAMETER = re.compile(rb"(?<![\w.-])([\w.-]++)=([^\s&;\"']++)")
_TOKEN = re.compile(rb"[\w+/=~.-]{16,}")
_BY_FILE = {
    ".netrc": rb"password\s+(\S+)",
    "_netrc": rb"password\s+(\S+)",
    ".pgpass": rb"(?m)^(?:(?:\\.|[^:\\\n])*+:){4}([^\r\n]+)",
    ".htpasswd": rb"(?m)^[^:\n]*+:([^\r\n]+)",
}


def find_values(path: str, data: bytes) -> list[Span]:
    """Return where the secret values are, in order and with no overlap."""
    name = os.path.basename(path).lower()
    if b"\0" in data or (is_key(path) and data[:2] in (b"0\x81", b"0\x82")):
        # No part of a key store, or of UTF-16 text, can be kept. Keynote's `.key` is a ZIP file.
        opaque = matches(name, KEY_STORES) or not data.startswith(b"PK")
        return [(0, len(data))] if opaque else []
    found = [key.span(1) for key in _PRIVATE_KEY.finditer(data)]
    if not (is_key(path) and b"-----BEGIN " in data):
        if name in _BY_FILE:
            found += [match.span(1) for match in re.finditer(_BY_FILE[name], data)]
        found += [*logins(data), *_assigned(data)]
        # This catches what no format above explains, such as an old key in a comment.
        found += _tokens(data, _merged(found))
    return _merged([piece for span in found for piece in _beside_placeholders(data, span)])


def logins(data: bytes) -> Iterator[Span]:
    """Find the passwords and tokens in addresses."""
    for login in _URL_LOGIN.finditer(data):
        if not _NO_SECRET.fullmatch(login[1]) if login[1] else not _is_plain(login[2]):
            yield login.span(login.lastindex or 0)


def in_git_config(data: bytes) -> Iterator[bytes]:
    yield from (data[start:end] for start, end in logins(data))
    yield from re.findall(rb"(?im)^\s*extraheader\s*=.*?(?:basic|bearer|token:?) +([^\s\"]+)", data)


def _assigned(data: bytes) -> Iterator[Span]:
    for match in _ASSIGNMENT.finditer(data):
        start, end = match.span(match.lastindex or 0)
        if match[4]:
            end = start + len(re.split(rb"[ \t]#", match[4])[0].rstrip())
        value = data[start:end]
        if _NO_SECRET.fullmatch(value) or b"PRIVATE KEY-----" in value:
            continue
        is_place = value.startswith((b"/", b"./", b"~/", b"http://localhost")) and _is_plain(value)
        if _names_secret(match[1]) and not (is_place and b"=" not in value):
            yield start, end
        elif b"://" in value or b"=" in value.rstrip(b"="):
            for each in _PARAMETER.finditer(data, start, end):
                if _names_secret(each[1]) and not _NO_SECRET.fullmatch(each[2]):
                    yield each.span(2)
        elif not _is_plain(value):
            yield start, end


def _tokens(data: bytes, found: list[Span]) -> Iterator[Span]:
    edges = [0, *(edge for span in found for edge in span), len(data)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for run in _TOKEN.finditer(data, start, end):
            # The name before an equals sign and the host of an address can stay.
            kept = re.match(rb"([A-Z_]+=(?!=))|[\w.-]+=(?=[^=])|//[\w.-]+/?|", run[0])
            at = run.start() + (kept.end() if kept and (kept[1] or _is_plain(kept[0])) else 0)
            if run.end() - at >= 16 and not _is_plain(data[at : run.end()]):
                yield at, run.end()


def _names_secret(name: bytes) -> bool:
    name = re.sub(rb"(?<=[a-z])(?=[A-Z])", b"_", name).lower()
    return bool(_SECRET_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)


def _is_plain(value: bytes) -> bool:
    return all(map(_WORD.fullmatch, re.split(rb"[\W_]+", PLACEHOLDER.sub(b"", value))))


def _beside_placeholders(data: bytes, span: Span) -> Iterator[Span]:
    """A placeholder is no secret, and hiding it again would lose what it stands for."""
    start, end = span
    for placeholder in PLACEHOLDER.finditer(data, start, end):
        yield start, placeholder.start()
        start = placeholder.end()
    yield start, end


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif start < end:
            merged.append((start, end))
    return merged
