"""See the screen and image files, and work the mouse and keyboard."""

import asyncio
import os
import re
import shutil
import sys
from asyncio.subprocess import DEVNULL, PIPE
from typing import Annotated, Literal

from msgspec import Meta

from remit.context.session import CallContext
from remit.core.calling import call_off_loop
from remit.core.errors import ToolError
from remit.core.settings import Settings
from remit.core.tool import ALL_EFFECTS, Tool, ToolResult, needs_extra, path_arguments, tool

MAX_TEXT = 5000
# Time for a window to redraw after an action.
REDRAW_SECONDS = 0.25
_CLICKS = {
    "click": ["click", "1"],
    "double_click": ["click", "--repeat", "2", "--delay", "40", "1"],
    "middle_click": ["click", "2"],
    "right_click": ["click", "3"],
    "move": [],
}
_WHEEL_BUTTONS = {"up": "4", "down": "5", "left": "6", "right": "7"}
# X's names for keys, by the names that people and models use.
_KEYS = {
    **{name.lower(): name for name in ("Return", "Escape", "Tab", "BackSpace", "Delete", "space")},
    **{name.lower(): name for name in ("Home", "End", "Insert", "Page_Up", "Page_Down")},
    **{name.lower(): name for name in ("Up", "Down", "Left", "Right")},
    **{f"arrow{name.lower()}": name for name in ("Up", "Down", "Left", "Right")},
    **{f"f{number}": f"F{number}" for number in range(1, 13)},
    "enter": "Return",
    "esc": "Escape",
    "del": "Delete",
    "cmd": "super",
    "win": "super",
    "pageup": "Page_Up",
    "pagedown": "Page_Down",
}


def _screen_missing(settings: Settings) -> str | None:
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        return "needs an X display: set DISPLAY, or run under xvfb-run"
    return needs_extra("desktop", "mss", "PIL")(settings)


def _computer_missing(settings: Settings) -> str | None:
    if sys.platform != "linux" or not shutil.which("xdotool"):
        return "needs Linux with X and xdotool: apt install xdotool"
    return _screen_missing(settings)


# The screen may show any file, so the user is asked, and a limit on `paths` removes this tool.
@tool(effects={"read"}, approval=True, escapes={"paths"}, serial=True, missing=_screen_missing)
def screenshot() -> ToolResult:
    """See the desktop."""
    from remit.tools.desktop.images import grab_screen

    return ToolResult(grab_screen())


@tool(effects={"read"}, needs=path_arguments(["path"]), missing=needs_extra("desktop", "PIL"))
def image_view(context: CallContext, path: str) -> ToolResult:
    """See an image file, relative to the workspace."""
    from remit.tools.desktop.images import read_image
    from remit.tools.files.fileio import open_readable

    with open_readable(context, path) as file:
        return ToolResult(read_image(file, path))


@tool(
    effects=ALL_EFFECTS,
    approval=True,
    escapes={"paths", "hosts", "commands"},
    missing=_computer_missing,
)
async def computer(
    action: Literal[
        "screenshot",
        "click",
        "double_click",
        "right_click",
        "middle_click",
        "move",
        "drag",
        "scroll",
        "type",
        "key",
    ],
    x: int | None = None,
    y: int | None = None,
    to_x: int | None = None,
    to_y: int | None = None,
    text: str = "",
    amount: Annotated[int, Meta(ge=1, le=50)] = 3,
) -> ToolResult:
    """Use the mouse or keyboard, then screenshot. Coordinates are screenshot pixels.

    Args:
        to_x: End of a drag
        text: type: the text; key: like ctrl+s; scroll: up, down, left or right
        amount: Scroll steps
    """
    from remit.tools.desktop.images import grab_screen

    if action in ("type", "key") and (x, y) != (None, None):
        raise ToolError(f"{action} goes to the focused window and takes no x or y. Click first.")
    if action == "type":
        if not 0 < len(text) <= MAX_TEXT or "\0" in text:
            raise ToolError(f"type needs text of 1 to {MAX_TEXT:,} characters, with no NUL.")
        # On stdin, since other users can see a program's arguments.
        await _xdotool("type", "--file", "-", stdin=text.replace("\r\n", "\n").replace("\n", "\r"))
    elif action == "key":
        # Without the last +, xdotool would take a name like `selectwindow` for its next command.
        await _xdotool("key", key_combination(text) + "+")
    elif action == "drag":
        start, end = await _point(x, y, "x and y"), await _point(to_x, to_y, "to_x and to_y")
        await _drag(start, end)
    elif action == "scroll":
        if (button := _WHEEL_BUTTONS.get(text or "down")) is None:
            raise ToolError("scroll takes the text up, down, left or right.")
        move = [] if (x, y) == (None, None) else _move(await _point(x, y, "x and y"))
        await _xdotool(*move, "click", "--repeat", str(amount), "--delay", "10", button)
    elif action != "screenshot":
        await _xdotool(*_move(await _point(x, y, "x and y")), *_CLICKS[action])
    await asyncio.sleep(REDRAW_SECONDS)
    return ToolResult(await call_off_loop(grab_screen))


def key_combination(text: str) -> str:
    """Spell `Ctrl+Enter` or `ctrl+/` as xdotool wants it."""
    text = text.strip().replace(" + ", "+")
    names = re.findall(r"(?:^|\+)([A-Za-z0-9_]+|\S)", text)
    if not names or "+".join(names) != text:
        raise ToolError("key needs one key or combination in text, like Return or ctrl+shift+t.")
    keys = []
    for name in names:
        if len(name) > 1:
            keys.append(_KEYS.get(name.lower(), name))
        elif name.isascii() and name.isalnum():
            # xdotool would add shift to the S of `ctrl+S`.
            keys.append(name.lower() if len(names) > 1 else name)
        else:
            keys.append(f"U{ord(name):04X}")
    return "+".join(keys)


async def _point(x: int | None, y: int | None, names: str) -> tuple[int, int]:
    from remit.tools.desktop.images import screen_size, to_screen

    if x is None or y is None:
        raise ToolError(f"This action needs {names}.")
    return to_screen(x, y, await call_off_loop(screen_size))


def _move(point: tuple[int, int]) -> list[str]:
    return ["mousemove", *map(str, point)]


async def _drag(start: tuple[int, int], end: tuple[int, int]) -> None:
    # Many programs start a drag only after they have seen the pointer move.
    middle = (start[0] + end[0]) // 2, (start[1] + end[1]) // 2
    steps = [word for point in (middle, end) for word in (*_move(point), "sleep", "0.05")]
    try:
        await _xdotool(*_move(start), "mousedown", "1", *steps)
    finally:
        await _xdotool("mouseup", "1")


async def _xdotool(*arguments: str, stdin: str = "") -> None:
    """This is the one program that starts outside the sandbox, which has no display."""
    passed = ("PATH", "HOME", "DISPLAY", "XAUTHORITY")
    environment = {name: os.environ[name] for name in passed if name in os.environ}
    process = await asyncio.create_subprocess_exec(
        "xdotool",
        *arguments,
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=PIPE,
        env={**environment, "LC_ALL": "C.UTF-8"},
    )
    try:
        _, complaint = await process.communicate(stdin.encode(errors="replace"))
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    # It exits with 0 after an unknown key.
    if process.returncode or b"No such key" in complaint:
        raise ToolError("xdotool: " + complaint.decode(errors="replace").partition("\n")[0])


TOOLS: list[Tool] = [screenshot, computer, image_view]
