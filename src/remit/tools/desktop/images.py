"""Make images that every model takes: a common format, upright, and of a modest size."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO

import PIL.Image
from PIL import ImageOps

from remit.core.errors import ToolError
from remit.core.messages import Image

if TYPE_CHECKING:
    from mss import MSS

type Size = tuple[int, int]
# Providers shrink a larger screenshot, and the model's coordinates would then be off.
SCREEN_BOX = (1366, 768)
IMAGE_BOX = (1568, 1568)
MAX_PIXELS = 85_000_000
MAX_PNG_BYTES = 1 << 20
# Pillow reads more, but some of those by starting a program.
FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "ICO", "PPM")


def fit(size: Size, box: Size) -> Size:
    """Shrink a size to fit a box, keeping its shape."""
    scale = min(1, box[0] / size[0], box[1] / size[1])
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def to_screen(x: int, y: int, screen: Size) -> Size:
    """Find the screen's pixel under the middle of a screenshot's pixel."""
    width, height = fit(screen, SCREEN_BOX)
    if not (0 <= x < width and 0 <= y < height):
        raise ToolError(f"({x}, {y}) is outside the screenshot, which is {width}x{height}.")
    return int((x + 0.5) * screen[0] / width), int((y + 0.5) * screen[1] / height)


def screen_size() -> Size:
    with _screen() as screen:
        return screen.monitors[0]["width"], screen.monitors[0]["height"]


def grab_screen() -> list[str | Image]:
    with _screen() as screen:
        shot = screen.grab(screen.monitors[0])
    picture = PIL.Image.frombuffer("RGB", shot.size, shot.raw, "raw", "BGRX", 0, 1)
    picture = _shrink(picture, SCREEN_BOX)
    return [f"Screenshot, {picture.width}x{picture.height}", _encode(picture)]


@contextmanager
def _screen() -> Iterator[MSS]:
    from mss import MSS, ScreenShotError

    try:
        with MSS() as screen:
            yield screen
    except ScreenShotError as error:
        display = os.environ.get("DISPLAY", "")
        raise ToolError(f"Cannot see the screen (DISPLAY={display}): {error}") from None


def slices(png: bytes, height: int) -> list[Image]:
    """Cut a tall screenshot into strips."""
    whole = PIL.Image.open(io.BytesIO(png)).convert("RGB")
    return [
        _encode(whole.crop((0, top, whole.width, min(top + height, whole.height))))
        for top in range(0, whole.height, height)
    ]


def read_image(file: BinaryIO, name: str) -> list[str | Image]:
    too_large = ToolError(f"{name} has more than the limit of {MAX_PIXELS:,} pixels.")
    try:
        picture: PIL.Image.Image = PIL.Image.open(file, formats=FORMATS)
        width, height = picture.size
        if width * height > MAX_PIXELS:
            raise too_large
        is_photo = picture.format in ("JPEG", "MPO")
        # A JPEG can be decoded at a fraction of its size, which is much faster.
        picture.draft("RGB", fit(picture.size, IMAGE_BOX))
        ImageOps.exif_transpose(picture, in_place=True)
        picture = _shrink(_as_rgb(picture), IMAGE_BOX)
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except PIL.UnidentifiedImageError:
        raise ToolError(f"{name} is not an image in one of: {', '.join(FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise ToolError(f"{name} is damaged: {error}.") from None
    text = f"{name}, {width}x{height}"
    if picture.size != (width, height):
        text += f", shown at {picture.width}x{picture.height}"
    return [text, _encode(picture, is_photo)]


def _as_rgb(picture: PIL.Image.Image) -> PIL.Image.Image:
    if picture.mode.startswith("I;16"):
        # Converting clips these at 255, which would turn the image white.
        picture = picture.convert("I").point(lambda value: value / 257)
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    # Light grey, on which both black and white drawings show.
    backing = PIL.Image.new("RGBA", picture.size, "#ddd")
    return PIL.Image.alpha_composite(backing, picture.convert("RGBA")).convert("RGB")


def _shrink(picture: PIL.Image.Image, box: Size) -> PIL.Image.Image:
    return picture.resize(fit(picture.size, box), PIL.Image.Resampling.LANCZOS, reducing_gap=2)


def _encode(picture: PIL.Image.Image, is_photo: bool = False) -> Image:
    # Without this, the file's comments and colour profile would go along.
    picture.info = {}
    if not is_photo:
        picture.save(png := io.BytesIO(), "PNG", compress_level=3)
        if png.tell() <= MAX_PNG_BYTES:
            return Image(png.getvalue())
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return Image(jpeg.getvalue(), "image/jpeg")
