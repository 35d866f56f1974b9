"""The entry that adds the gateway to a client's config."""

import json
from typing import Any

from remit.core.errors import ConfigError
from remit.mcp_client.config import TOKEN_VARIABLE

# Where each client keeps its servers.
CLIENTS = {
    "claude-code": ".mcp.json in the project",
    "claude-desktop": "claude_desktop_config.json (Settings, Developer, Edit Config)",
    "cursor": ".cursor/mcp.json in the project, or in your home folder",
    "vscode": ".vscode/mcp.json in the project",
    "codex": "~/.codex/config.toml",
}


def config_entry(client: str, name: str, argv: list[str], url: str | None = None) -> str:
    """Return the text to add to a client's config: to start `argv`, or else to reach `url`."""
    entry: dict[str, Any] = {"command": argv[0], "args": argv[1:]}
    if url and client == "claude-desktop":
        raise ConfigError("Claude Desktop's config file takes no address. Leave out --http.")
    if client == "codex":
        entry = {"url": url, "bearer_token_env_var": TOKEN_VARIABLE} if url else entry
        lines = [f"{key} = {_toml(value)}" for key, value in entry.items()]
        return "\n".join([f"[mcp_servers.{_toml(name)}]", *lines])
    if url:
        variable = TOKEN_VARIABLE if client == "claude-code" else f"env:{TOKEN_VARIABLE}"
        entry = {"url": url, "headers": {"Authorization": f"Bearer ${{{variable}}}"}}
    if client in ("claude-code", "vscode"):
        entry = {"type": "http" if url else "stdio", **entry}
    return json.dumps({"servers" if client == "vscode" else "mcpServers": {name: entry}}, indent=2)


def _toml(value: str | list[str]) -> str:
    # TOML reads JSON's strings, except for surrogate pairs and a bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
