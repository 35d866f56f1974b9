"""A real window on a private X server, twice the size of the screenshots."""

import io
import random
import struct
import zlib

import PIL.Image
import pytest

from remit.tools.desktop.images import SCREEN_BOX, fit, to_screen
from tests.display import Window, x_display


@pytest.fixture(scope="module")
def display():
    with x_display(2560, 1536) as display:
        yield display


@pytest.fixture
def window(display, monkeypatch):
    monkeypatch.setenv("DISPLAY", display)
    with Window(display) as window:
        yield window


@pytest.fixture
async def computer(gate, window):
    opened = await gate(tools=["tool::computer"], approver=lambda request: "session")
    return lambda action, **more: opened.invoke("computer", {"action": action, **more})


@pytest.fixture
async def view(gate):
    opened = await gate(tools=["tool::image_view"])
    return lambda path: opened.invoke("image_view", {"path": path})


def picture(result):
    return PIL.Image.open(io.BytesIO(result.content[-1].data))


async def test_a_screenshot_shows_the_window_at_scale(gate, window):
    unasked = await (await gate(tools=["tool::screenshot"])).invoke("screenshot", {})
    assert unasked.refusal.rule == "approval"
    opened = await gate(tools=["tool::screenshot"], approver=lambda question: True)
    result = await opened.invoke("screenshot", {})
    assert "1280x768" in result.text
    assert picture(result).point(lambda value: value > 127).getbbox() == (50, 50, 350, 250)


async def test_the_mouse_lands_on_what_the_screenshot_shows(computer, window):
    assert picture(await computer("click", x=200, y=150)).size == (1280, 768)
    await computer("right_click", x=210, y=150)
    await computer("double_click", x=220, y=150)
    await computer("scroll", text="up", amount=2)
    await computer("drag", x=200, y=100, to_x=300, to_y=200)
    presses = [(event.detail, event.x, event.y) for event in window.events("ButtonPress")]
    twice = [("1", 441, 301)] * 2 + [("4", 441, 301)] * 2
    assert presses == [("1", 401, 301), ("3", 421, 301), *twice, ("1", 401, 201)]
    assert window.events("ButtonRelease")[-1][1:3] == (601, 401)


async def test_text_and_keys_arrive(computer, window):
    await computer("move", x=200, y=200)
    await computer("type", text="--help $(A) b\n")
    assert window.typed() == "--help $(A) b\r"
    control = 4
    for text, key, state in [("Ctrl+S", "s", control), ("ctrl+/", "slash", control)]:
        await computer("key", text=text)
        assert window.events("KeyPress")[-1][3:5] == (key, state)
    await computer("key", text="esc")
    assert window.events("KeyPress")[-1].detail == "Escape"


@pytest.mark.parametrize(
    ("action", "arguments", "cause"),
    [
        ("click", {"x": 1280, "y": 0}, "outside the screenshot"),
        ("drag", {"x": 200, "y": 200}, "to_x and to_y"),
        ("type", {"text": "x" * 5001}, "5,000"),
        ("key", {"text": "two keys"}, "one key"),
        ("key", {"text": "Nonsense"}, "No such key"),
        # xdotool has a command of this name.
        ("key", {"text": "version"}, "No such key"),
    ],
)
async def test_a_bad_action_does_nothing(computer, window, action, arguments, cause):
    result = await computer(action, **arguments)
    assert result.is_error and cause in result.text
    assert window.events("ButtonPress") == window.events("KeyPress") == []


async def test_computer_needs_approval_and_no_limit(gate, window):
    unattended = await gate(tools=["tool::computer"])
    assert (await unattended.invoke("computer", {"action": "click", "x": 200, "y": 200})).refusal
    assert window.events("ButtonPress") == []
    for limit in (
        {"hosts": ["app.test"]},
        {"paths": {"hide": ["notes"]}},
        {"commands": {"deny": ["rm *"]}},
        {"read_only": True},
        {"no_network": True},
    ):
        assert "computer" not in (await gate(tools=["tool::computer"], **limit)).tools


def test_every_screenshot_pixel_is_on_the_screen():
    chance = random.Random(1)
    for _ in range(1000):
        screen = chance.randint(1, 8000), chance.randint(1, 5000)
        width, height = fit(screen, SCREEN_BOX)
        x, y = to_screen(width - 1, height - 1, screen)
        assert screen[0] * (width - 1) // width <= x < screen[0]
        assert screen[1] * (height - 1) // height <= y < screen[1]


@pytest.mark.parametrize(
    ("name", "mode", "colour", "shown"),
    [
        ("a.png", "RGBA", (0, 0, 0, 0), 221),
        ("a.png", "I;16", 0x8080, 128),
        ("a.jpg", "CMYK", (0, 0, 0, 255), 0),
        ("a.gif", "L", 50, 50),
        ("a.webp", "RGB", "white", 255),
    ],
)
async def test_images_keep_their_look(view, workspace, name, mode, colour, shown):
    PIL.Image.new(mode, (20, 10), colour).save(workspace / name)
    assert picture(await view(name)).getpixel((5, 5)) == (shown,) * 3


async def test_a_photo_is_shrunk_upright_and_without_its_metadata(view, workspace):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # Turned a quarter.
    PIL.Image.new("RGB", (4000, 2000)).save(workspace / "photo.jpg", exif=exif)
    shown = picture(await view("photo.jpg"))
    assert (shown.size, dict(shown.getexif())) == ((784, 1568), {})


async def test_what_cannot_be_viewed_names_the_cause(view, workspace):
    PIL.Image.effect_noise((99, 99), 50).save(png := io.BytesIO(), "PNG")
    png = png.getvalue()

    def claiming(side):
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]

    for content, cause in [
        (b"words", "not an image"),
        (png[:200], "damaged"),
        (claiming(9300), "limit"),
        (claiming(99_999), "limit"),
    ]:
        (workspace / "a.png").write_bytes(content)
        assert cause in (await view("a.png")).text
    assert (await view("../a.png")).refusal.rule == "paths.read"
