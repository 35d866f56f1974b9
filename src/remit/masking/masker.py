"""Replace known secret values with placeholders, wherever they appear."""

import re
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

PREFIX = b"remit-secret-"
DIGITS = 16
PLACEHOLDER = re.compile(PREFIX + b"[0-9a-f]{%d}" % DIGITS)
_LONGEST_ENCODED = 500


def is_distinctive(value: bytes) -> bool:
    """A password such as `develop` is also a word, and masking it everywhere would garble code."""
    is_words = re.fullmatch(rb"[A-Z]?[a-z_ .-]*|[A-Z_]*|[\d.]*", value)
    return len(value) >= (20 if is_words else 8)


class Masker:
    """`digest` names a value in hexadecimal, the same in every session. Safe from any thread."""

    def __init__(self, digest: Callable[[bytes], str]) -> None:
        self._digest = digest
        self.values: frozenset[bytes] = frozenset()
        # What to look for, the longest first, with the text in it that stays, and its value.
        self._forms: dict[bytes, tuple[bytes, bytes]] = {}
        # The values whose encoded forms are among those.
        self._encoded: set[bytes] = set()

    def placeholder(self, value: bytes) -> bytes:
        return PREFIX + self._digest(value)[:DIGITS].encode()

    def add(self, found: Iterable[tuple[bytes, bytes]], *, everywhere: bool = False) -> None:
        """Take pairs of a label, such as `PIN=`, and a value.

        A value that is not distinctive is masked only after its label, unless `everywhere`.
        Each encoded form counts as a value of its own, so that it can be put back as it was.
        """
        forms: dict[bytes, tuple[bytes, bytes]] = {}
        values = set()
        for label, value in found:
            values.add(value)
            if everywhere or is_distinctive(value):
                # A key's lines may come one at a time, or with numbers before them.
                lines = re.split(rb"\s*\n\s*|\\n", value) if b"\0" not in value else []
                for piece in {value, *(line for line in lines if len(line) >= 16)} - self._encoded:
                    self._encoded.add(piece)
                    forms |= {form: (b"", form) for form in (piece, *_encodings(piece))}
            elif label:
                forms[label + value] = (label, value)
        self.values |= values | {value for _, value in forms.values()}
        if forms.keys() - self._forms.keys():
            self._forms = _longest_first(self._forms | forms)

    def mask(self, data: bytes) -> bytes:
        for form, (label, value) in self._forms.items():
            if form in data:
                data = data.replace(form, label + self.placeholder(value))
        return data

    def found_in(self, data: bytes) -> set[bytes]:
        return {value for form, (_, value) in self._forms.items() if form in data}

    def unmask(self, data: bytes, values: Iterable[bytes]) -> bytes:
        if PREFIX not in data:
            return data
        known = {self.placeholder(value): value for value in values}
        return PLACEHOLDER.sub(lambda found: known.get(found[0], found[0]), data)

    def text(self, text: str) -> str:
        if not self._forms:
            return text
        data = text.encode(errors="surrogatepass")
        masked = self.mask(data)
        return text if masked is data else masked.decode(errors="replace")

    def data(self, value: Any) -> Any:
        """Mask the strings in JSON-like data. Data with no secret comes back as the same object."""
        if isinstance(value, str):
            return self.text(value)
        if not self._forms or not isinstance(value, dict | list | tuple):
            return value
        items = [*value, *value.values()] if isinstance(value, dict) else value
        masked = [self.data(item) for item in items]
        if all(new is old for new, old in zip(masked, items, strict=True)):
            return value
        if isinstance(value, dict):
            return dict(zip(masked[: len(value)], masked[len(value) :], strict=True))
        return masked

    def stream(self) -> Stream:
        return Stream(self.mask, lambda: self._forms)


class Stream:
    """Masks data that comes in pieces, by holding back what could be the start of a secret."""

    def __init__(
        self, mask: Callable[[bytes], bytes], forms: Callable[[], Iterable[bytes]]
    ) -> None:
        self._mask = mask
        self._forms = forms
        self._held = b""

    def feed(self, piece: bytes) -> bytes:
        data = self._mask(self._held + piece)
        cut = min((_open_end(data, form) for form in self._forms()), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _open_end(data: bytes, form: bytes) -> int:
    """Return where an unfinished `form` starts at the end of the data, or else the end."""
    at = max(len(data) - len(form), -1)
    while (at := data.find(form[:1], at + 1)) >= 0:
        if form.startswith(data[at:]):
            return at
    return len(data)


def _base64_forms(value: bytes) -> Iterator[bytes]:
    """Yield the characters that depend on the value alone, for each place it can have in a text."""
    for shift in range(3):
        encoded = b2a_base64(bytes(shift) + value, newline=False)
        yield encoded[(shift * 8 + 5) // 6 : (shift + len(value)) * 8 // 6]


def _encodings(value: bytes) -> Iterator[bytes]:
    if len(value) <= _LONGEST_ENCODED:
        yield from _base64_forms(value)
        yield value.hex().encode()
        yield re.sub(rb"[^\w.~-]", lambda found: b"%%%02X" % found[0][0], value)
        yield re.sub(rb'["\\]', rb"\\\g<0>", value)


def _longest_first[T](forms: Mapping[bytes, T]) -> dict[bytes, T]:
    return dict(sorted(forms.items(), key=lambda item: -len(item[0])))
