"""Read `mcpServers` files, as Claude, Copilot, Cursor, Gemini and VS Code write them."""

import os
import re
from pathlib import Path
from typing import Any

from remit.core.errors import ConfigError
from remit.mcp_client.config import TOKEN_VARIABLE
from remit.profiles.syntax import parse_json

# An entry is often copied from a server's README with the lines around it.
_FENCE = re.compile(r"^```\w*[ \t]*$", re.M)


def read_entries(file: Path) -> dict[str, Any]:
    """Return a file's entries by name, unchecked, so that a broken one hides no neighbour."""
    try:
        text = file.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read the MCP config {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    document, _ = parse_json(_FENCE.sub("", text), str(file))
    if document.keys() <= {"inputs", "$schema"}:
        return {}
    lists = [document[key] for key in ("servers", "mcpServers") if key in document]
    if lists and all(isinstance(entries, dict) for entries in lists):
        return {name: entry for entries in lists for name, entry in entries.items()}
    raise ConfigError(f'{file} needs an object of servers under "mcpServers" or "servers".')


def is_disabled(entry: Any) -> bool:
    return isinstance(entry, dict) and bool(entry.get("disabled") or entry.get("enabled") is False)


def is_gateway(entry: Any) -> bool:
    """Tell whether an entry starts `remit mcp`, or reaches one on HTTP."""
    if not isinstance(entry, dict):
        return False
    if not isinstance(arguments := entry.get("args"), list):
        return TOKEN_VARIABLE in str(entry.get("headers"))
    words = [os.path.basename(str(word)) for word in (entry.get("command"), *arguments)]
    return any(words[n : n + 2] == ["remit", "mcp"] for n in range(len(words)))
