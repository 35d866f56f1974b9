"""Run `remit` on a real pseudo-terminal, and read its screen as a terminal would draw it."""

import os
import select
import subprocess
import sys
import termios

import pyte

# The child takes the terminal as its own, as a login shell's child would have it.
LAUNCH = (
    "import os, signal, sys; os.login_tty(0); signal.signal(signal.SIGINT, signal.SIG_DFL); "
    "os.execv(sys.executable, [sys.executable, '-P', '-m', 'remit', *sys.argv[1:]])"
)


class Terminal:
    def __init__(self, *arguments, env, columns=80, rows=200):
        self._ours, self._theirs = os.openpty()
        termios.tcsetwinsize(self._ours, (rows, columns))
        self.screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self.screen)
        self.raw = b""
        unset = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR")
        env = {k: v for k, v in os.environ.items() if k not in unset} | {"TERM": "xterm"} | env
        command = [sys.executable, "-c", LAUNCH, *arguments]
        self.process = subprocess.Popen(command, stdin=self._theirs, env=env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    @property
    def text(self):
        return "\n".join(row.rstrip() for row in self.screen.display).rstrip()

    def press(self, keys):
        os.write(self._ours, keys.encode())

    def enter(self, line, *expected, times=1):
        self.press(f"{line}\r")
        for text in expected:
            self.wait_for(text, times)

    def wait_for(self, text, times=1):
        """Spaces and line breaks do not count, since lines wrap."""
        self.wait_until(lambda: "".join(self.text.split()).count("".join(text.split())) >= times)

    def wait_until(self, condition):
        for _ in range(3000):
            if condition():
                return
            assert select.select([self._ours], [], [], 40)[0], self.text
            self._read()
        raise AssertionError(self.text)

    def colour_of(self, text):
        row = next(n for n, line in enumerate(self.screen.display) if text in line)
        return self.screen.buffer[row][self.screen.display[row].index(text)].fg

    def leave(self):
        self.press("\x04")
        return self.process.wait(60)

    def _read(self):
        while select.select([self._ours], [], [], 0.01)[0]:
            self.raw += (data := os.read(self._ours, 1 << 16))
            self._stream.feed(data)
