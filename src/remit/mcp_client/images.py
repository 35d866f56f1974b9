"""Give a server's image its real type, and a size that the model APIs take."""

import io

import PIL.Image
from PIL import ImageOps

from remit.core.messages import Image

# Anthropic's limits are the lowest: this many pixels a side once a request has many images,
# and 5 MB of base64.
MAX_SIDE = 2000
MAX_BYTES = 3_750_000
_ACCEPTED = {"PNG": "png", "JPEG": "jpeg", "MPO": "jpeg", "GIF": "gif", "WEBP": "webp"}
# Pillow reads more, but some of those by starting a program.
_READ = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")


def fit_image(data: bytes) -> Image | None:
    """Return nothing for data that is not an image in a common format."""
    try:
        picture = PIL.Image.open(io.BytesIO(data), formats=_READ)
        subtype = _ACCEPTED.get(picture.format or "")
        if subtype and max(picture.size) <= MAX_SIDE and len(data) <= MAX_BYTES:
            return Image(data, f"image/{subtype}")
        upright = ImageOps.exif_transpose(picture)
        smaller = upright.convert("RGBA" if picture.has_transparency_data else "RGB")
        # Pillow's `thumbnail` can round a very thin image's short side to nothing.
        scale = min(MAX_SIDE / max(smaller.size), 1)
        width, height = (max(round(side * scale), 1) for side in smaller.size)
        smaller = smaller.resize((width, height), reducing_gap=2)
    except OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError:
        return None
    if subtype != "jpeg":
        smaller.save(png := io.BytesIO(), "PNG", compress_level=3)
        if png.tell() <= MAX_BYTES:
            return Image(png.getvalue())
    smaller.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return Image(jpeg.getvalue(), "image/jpeg")
