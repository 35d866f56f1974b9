"""The interpreter behind `python_exec`. It runs on the project's Python, 3.8 or later.

Each request is a line of JSON. Its output is followed by a JSON report between two fences.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import inspect
import io
import json
import linecache
import os
import signal
import sys
import traceback
import types
import warnings
from typing import Any

MAX_IMAGES = 8
MAX_PIXELS = 1600
MAX_IMAGE_BYTES = 3_500_000


class Interpreter:
    def __init__(self) -> None:
        # A real module, so that pickle and process pools find what the code defines.
        module = types.ModuleType("__main__")
        self._own_module, sys.modules["__main__"] = sys.modules["__main__"], module
        self._names = module.__dict__
        self._count = 0
        self._loop: Any = None

    def run(self, source: str) -> dict[str, Any]:
        images: list[bytes] = []
        failed = False
        _reopen_streams()
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                _show(self._evaluate(source), images)
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        except SystemExit as stop:
            failed = stop.code not in (0, None)
            print(f"SystemExit: {stop.code}", file=sys.__stderr__)
        except BaseException as error:
            failed = True
            _print_error(error)
        try:
            images += _figures()
        except Exception as error:
            failed = True
            _print_error(error)
        kept = [image for image in images if len(image) <= MAX_IMAGE_BYTES][:MAX_IMAGES]
        if len(kept) < len(images):
            print(f"[{len(images) - len(kept)} images not shown: too many or too large]")
        return {"failed": failed, "images": [base64.b64encode(image).decode() for image in kept]}

    def _evaluate(self, source: str) -> object:
        self._count += 1
        name = f"<code {self._count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        tree = ast.parse(source, name)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr):
            return self._execute(tree, name, "exec")
        tree.body.pop()
        self._execute(tree, name, "exec")
        value = self._execute(ast.Expression(last.value), name, "eval")
        if value is not None:
            self._names["_"] = value
        return value

    def _execute(self, tree: Any, name: str, mode: str) -> object:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, self._names)
        if not code.co_flags & inspect.CO_COROUTINE:
            return value
        import asyncio

        self._loop = self._loop or asyncio.new_event_loop()
        task = self._loop.create_task(value)
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()


def _show(value: Any, images: list[bytes]) -> None:
    if value is None:
        return
    print(repr(value))
    if hasattr(type(value), "_repr_png_") and isinstance(image := value._repr_png_(), bytes):
        images.append(image)


def _figures() -> list[bytes]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if not pyplot:
        return []
    images = []
    try:
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            file = io.BytesIO()
            dpi = min(100, MAX_PIXELS / max(figure.get_size_inches()))
            figure.savefig(file, format="png", dpi=dpi, bbox_inches="tight")
            images.append(file.getvalue())
    finally:
        pyplot.close("all")
    return images


def _print_error(error: BaseException) -> None:
    """Print a traceback that starts in the user's code."""
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith("<code "):
        frames = frames.tb_next
    _flush()
    traceback.print_exception(type(error), error, frames, file=sys.__stderr__)


def _reopen_streams() -> None:
    """`exit()` closes the input, and a dropped wrapper around the output closes that."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        with contextlib.suppress(OSError, ValueError):
            if getattr(getattr(sys, name), "closed", False):
                mode = "w" if number else "r"
                stream = os.fdopen(number, mode, 1, errors="backslashreplace", closefd=False)
                vars(sys).update({name: stream, f"__{name}__": stream})


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def main() -> None:
    fence, own_pid = b"\x1e" + sys.argv.pop().encode(), os.getpid()
    requests, reports = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Code that reads its input gets none, and not the next request.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # Reading this program may have read ahead into the first request.
    start = sys.stdin.buffer.read()
    os.environ["MPLBACKEND"] = "Agg"
    warnings.filterwarnings("ignore", ".*non-interactive.*|.*non-GUI backend.*")
    sys.path.insert(0, "")
    interpreter = Interpreter()
    while line := start if start.endswith(b"\n") else start + requests.readline():
        report, start = interpreter.run(json.loads(line)), b""
        _flush()
        if os.getpid() != own_pid:
            os._exit(0)
        reports.write(fence + json.dumps(report).encode() + fence)
        reports.flush()


if __name__ == "__main__":
    main()
