"""Read `mcpServers` files, as Claude, Copilot, Cursor, Gemini and VS Code write them."""

import json
import os
import re
from pathlib import Path
from typing import Any

from remit.core.errors import ConfigError
from remit.mcp_client.config import TOKEN_VARIABLE

_STRING = r'"(?:\\.|[^"\\])*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
# An entry is often copied from a server's README with the lines around it.
_FENCE = re.compile(r"^```\w*[ \t]*$", re.M)


def read_entries(file: Path) -> dict[str, Any]:
    """Return a file's entries by name, unchecked, so that a broken one hides no neighbour."""
    try:
        text = _strip_comments(_FENCE.sub("", file.read_text("utf-8-sig")))
        document = json.loads(text.rstrip() or "{}", object_pairs_hook=_once_each)
    except OSError as error:
        raise ConfigError(f"Cannot read the MCP config {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except KeyError as error:
        raise ConfigError(f"{file} has the key {error} twice. Keep one.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file} is not valid JSON: {error}.") from None
    if isinstance(document, dict):
        if document.keys() <= {"inputs", "$schema"}:
            return {}
        lists = [document[key] for key in ("servers", "mcpServers") if key in document]
        if lists and all(isinstance(entries, dict) for entries in lists):
            return {name: entry for entries in lists for name, entry in entries.items()}
    raise ConfigError(f'{file} needs an object of servers under "mcpServers" or "servers".')


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON keeps only a key's last value, and the first may have been a restriction."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        # People repeat keys such as "//" for comments.
        if key in found and found[key] != value and key[:1].isalnum():
            raise KeyError(key)
        found[key] = value
    return found


def _strip_comments(text: str) -> str:
    """VS Code allows comments and trailing commas. Blanks keep the line numbers right."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(r".", " ", found[0]), text)
    return text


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
