"""Follow the terminal modes that a program sets, so as to undo them and to set them again."""

import re

_CHANGE = re.compile(rb"\x1b\[(?:\?([\d;]{1,40})([hl])|([><=])([\d;]{0,9})u|>4(;\d)?m)")
_UNFINISHED = re.compile(rb"\x1b(\[[?><=]?[\d;]{0,40})?\Z")
# Line wrapping and the cursor. Every other mode starts off.
_ON_AT_FIRST = (b"7", b"25")
# Cursor keys, other screens, the mouse, focus, pasting, and reports of size and colour.
_FOLLOWED = (*_ON_AT_FIRST, *b"1 6 47 1047 1049 1000 1002 1003 1004 1006 1007 2004".split())
_FOLLOWED += (b"2031", b"2048")
_KEYBOARD_DEPTH = 16
# End a half-sent sequence and a held frame. Reset colours, the character set and the margins.
_PLAIN = b"\x18\x1b[?2026l\x1b[0m\x1b(B\x0f\x1b7\x1b[r\x1b8"


class Modes:
    def __init__(self) -> None:
        # Those that differ from how the terminal started.
        self._changed: set[bytes] = set()
        # The stack of the kitty keyboard protocol, and xterm's `modifyOtherKeys`.
        self._keyboard: list[bytes] = []
        self._other_keys = b""
        self._tail = b""

    def feed(self, output: bytes) -> None:
        output = self._tail + output
        unfinished = _UNFINISHED.search(output[-48:])
        self._tail = unfinished[0] if unfinished else b""
        for numbers, state, action, flags, level in _CHANGE.findall(output):
            if state:
                for mode in filter(_FOLLOWED.__contains__, numbers.split(b";")):
                    differs = (state == b"h") != (mode in _ON_AT_FIRST)
                    (self._changed.add if differs else self._changed.discard)(mode)
            elif action == b">":
                self._keyboard = [*self._keyboard, flags][-_KEYBOARD_DEPTH:]
            elif action == b"<":
                del self._keyboard[-(int(flags.partition(b";")[0] or 1) or 1) :]
            elif action == b"=":
                self._keyboard[-1:] = [flags.partition(b";")[0]]
            else:
                self._other_keys = level

    def off(self) -> bytes:
        """Return what brings the terminal back to plain lines of text."""
        # Each screen has its own keyboard stack, so this comes before the screens change.
        keys = b"\x1b[<%du" % len(self._keyboard) if self._keyboard else b""
        keys += b"\x1b[>4m" if self._other_keys else b""
        return _PLAIN + keys + self._switch(on=False)

    def on(self) -> bytes:
        keys = b"".join(b"\x1b[>%bu" % flags for flags in self._keyboard)
        keys += b"\x1b[>4%bm" % self._other_keys if self._other_keys else b""
        return self._switch(on=True) + keys

    def _switch(self, *, on: bool) -> bytes:
        return b"".join(
            b"\x1b[?%b%b" % (mode, b"h" if on != (mode in _ON_AT_FIRST) else b"l")
            for mode in sorted(self._changed)
        )
