"""Turn what a server answers into a `ToolResult`."""

import base64
from contextlib import suppress
from typing import Any, Self

import msgspec

from remit.core.calling import call_off_loop
from remit.core.events import ToolProgress
from remit.core.messages import Content, Image, Text
from remit.core.tool import ToolResult, to_json

type Json = dict[str, Any]


class ServerProgress(ToolProgress, tag="tool_progress"):
    """Progress with the server's own numbers, for the gateway to pass on."""

    progress: float = 0
    total: float | None = None
    message: str | None = None


class ServerResult(ToolResult):
    """A server's answer. `details` is its structured content.

    `originals` maps each part that only describes a block, such as audio, to that block.
    """

    __slots__ = ("_received", "originals", "repeats_details")

    def __init__(self, answer: Json) -> None:
        blocks, structured = answer.get("content", []), answer.get("structuredContent")
        parts = [_part(block) for block in blocks]
        failed = bool(answer.get("isError"))
        # Whether the last part was added after the server's blocks, to show `details` to a model.
        self.repeats_details = False
        if structured is not None and not _is_in_blocks(structured, blocks):
            self.repeats_details = bool(parts)
            parts.append(Text(to_json(structured).decode()))
        nothing = "The tool failed, and gave no reason." if failed else "Done."
        super().__init__(parts or nothing, structured, failed)
        self.originals: dict[int, tuple[Content, Json]] = {
            place: (self.content[place], block)
            for place, block in enumerate(blocks)
            if block["type"] != "text"
        }
        self._received = self.content

    @classmethod
    async def read(cls, answer: Json) -> Self:
        """Decoding images is slow, so an answer that has more than text is read in a thread."""
        if all(block["type"] == "text" for block in answer.get("content", ())):
            return cls(answer)
        result: Self = await call_off_loop(lambda: cls(_with_fitting_images(answer)))
        return result

    @property
    def untouched(self) -> bool:
        """Tell whether the content is still the server's, neither cut nor rewritten."""
        return self.content == self._received


def _is_in_blocks(structured: Any, blocks: list[Json]) -> bool:
    """Tell whether the blocks already say what the structured content does."""
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    values = [_parsed(text) for text in texts]
    if structured in values:
        return True
    if not isinstance(structured, dict) or len(structured) != 1:
        return False
    # SDKs wrap a value that is not an object, as in {"result": ...}.
    (inner,) = structured.values()
    return inner in (*texts, *values) or (bool(blocks) and inner in (texts, values, blocks))


def _parsed(text: str) -> Any:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    return text


def _with_fitting_images(answer: Json) -> Json:
    from remit.mcp_client.images import fit_image

    for block in answer["content"]:
        inner = block.get("resource", block)
        key = "blob" if "blob" in inner else "data"
        labelled = block["type"] == "image" or (inner.get("mimeType") or "").startswith("image/")
        if labelled and key in inner:
            # `_part` reports data that is not base64.
            with suppress(ValueError):
                if image := fit_image(base64.b64decode(inner[key])):
                    inner[key] = base64.b64encode(image.data).decode()
                    inner["mimeType"] = image.media_type
    return answer


def _part(block: Json) -> Content:
    if block["type"] == "text":
        return Text(block["text"])
    inner = block.get("resource", block)
    if "text" in inner:
        return Text(f"[{inner['uri']}]\n{inner['text']}")
    media_type = inner.get("mimeType", "unknown type")
    if block["type"] == "resource_link":
        return Text(f"[Link to {block['name']}: {block['uri']}] {block.get('description', '')}")
    if media_type in ("image/png", "image/jpeg", "image/gif", "image/webp"):
        try:
            data = base64.b64decode(inner.get("data") or inner.get("blob", ""))
        except ValueError:
            return Text("[An image that is not valid base64]")
        # A provider would refuse the whole request.
        is_image = data.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF"))
        return Image(data, media_type) if is_image else Text("[An image that cannot be read]")
    return Text(f"[{inner.get('uri', block['type'])}: {media_type} data, not shown]")
