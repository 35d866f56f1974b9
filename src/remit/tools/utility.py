"""What a model cannot do in its head: tell the time, hash, and be random."""

from datetime import datetime, tzinfo
from io import BufferedReader
from typing import Literal, cast

from remit.context.session import CallContext
from remit.core.errors import ToolError, did_you_mean
from remit.core.tool import Tool, ToolResult, path_arguments, tool
from remit.tools.files.fileio import open_readable

MAX_UUIDS = 500


@tool(effects=())
def time_now(timezone: str = "") -> ToolResult:
    """Get the date and time, local or in a zone such as Europe/Paris."""
    now = datetime.now().astimezone(_zone(timezone.strip()) if timezone.strip() else None)
    iso, unix = now.isoformat(timespec="seconds"), int(now.timestamp())
    return ToolResult(f"{iso} ({now:%A, %Z}; Unix {unix})", {"iso": iso, "unix": unix})


def _zone(name: str) -> tzinfo:
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        known = sorted(zoneinfo.available_timezones())
    for zone in known:
        if zone.lower() == name.lower():
            return zoneinfo.ZoneInfo(zone)
    city = "/" + name.lower().replace(" ", "_")
    hint = did_you_mean(next((z for z in known if z.lower().endswith(city)), name), known)
    raise ToolError(f"'{name[:80]}' is not an IANA time zone, such as Europe/Paris.{hint}")


@tool(effects={"read"}, needs=path_arguments(reads=["path"]))
def hash_compute(
    context: CallContext,
    text: str | None = None,
    path: str = "",
    algorithm: Literal["md5", "sha1", "sha256", "sha512", "sha3_256", "blake2b"] = "sha256",
) -> str:
    """Hash either text (as UTF-8) or a file."""
    import hashlib

    # Some models fill in every field, so an empty text beside a path counts as left out.
    if (path and text) or (not path and text is None):
        raise ToolError("Give either text or path.")
    digest = hashlib.new(algorithm, usedforsecurity=False)
    if path:
        with open_readable(context, path) as file:
            hashlib.file_digest(cast(BufferedReader, file), lambda: digest)
    else:
        try:
            digest.update((text or "").encode())
        except UnicodeEncodeError:
            raise ToolError("text holds half of a surrogate pair, so it is not valid.") from None
    return digest.hexdigest()


@tool(effects=())
def uuid_generate(count: int = 1) -> ToolResult:
    """Make random (version 4) UUIDs."""
    import uuid

    if not 1 <= count <= MAX_UUIDS:
        raise ToolError(f"count must be from 1 to {MAX_UUIDS}.")
    made = [str(uuid.uuid4()) for _ in range(count)]
    return ToolResult("\n".join(made), made)


TOOLS: list[Tool] = [time_now, hash_compute, uuid_generate]
