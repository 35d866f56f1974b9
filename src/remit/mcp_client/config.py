"""One entry of an `mcpServers` file, checked and with its variables filled in."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, field

from remit.core.errors import ConfigError

_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}")
# Ignored beside `command`, these would be restrictions that do nothing.
_OURS = ("sandbox", "effects", "trusthints")
# So would these, spelt in another way.
_SPELLINGS = {
    "remit": "remit",
    "disabled": "disabled",
    "includetools": "includeTools",
    "enabledtools": "includeTools",
    "allowedtools": "includeTools",
    "excludetools": "excludeTools",
    "disabledtools": "disabledTools",
    "sandboxenabled": "sandboxEnabled",
}

# A variable with the keys of the servers that this process runs under.
ANCESTORS = "REMIT_MCP_ANCESTORS"
# The variable with the token of a gateway on HTTP.
TOKEN_VARIABLE = "REMIT_MCP_TOKEN"
SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".rb", ".sh")

Seconds = Annotated[float, Meta(gt=0, le=86_400)]
Effect = Literal["read", "write", "network", "exec"]


class Options(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """An entry's `remit` object."""

    trust_hints: bool = False
    # Tool name or pattern to effects. A tool gets those of its name, else of the first match.
    effects: dict[str, frozenset[Effect]] = {}
    sandbox: bool = False
    timeout: Seconds = 120
    start_timeout: Seconds = 15


class OAuth(Struct, frozen=True, rename="camel"):
    """For a server that does not let clients register themselves."""

    client_id: str | None = None
    client_secret: str | None = None
    issuer: str | None = None
    scopes: str | list[str] | None = None
    callback_port: Annotated[int, Meta(gt=0, lt=65536)] | None = None


class ServerConfig(Struct, frozen=True, rename="camel"):
    """One entry, with its variables filled in. Keys that only other clients know are ignored."""

    type: Literal["stdio", "local", "http", "remote", "sse"] = "stdio"
    command: str = ""
    args: list[str | int | float] = []
    env: dict[str, str | int | float | bool | None] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuth = OAuth()
    include_tools: list[str] | None = None
    # Copilot's word for `includeTools`.
    tools: list[str] | None = None
    exclude_tools: list[str] = []
    disabled_tools: list[str] = []
    # VS Code's word for `remit.sandbox`.
    sandbox_enabled: bool = False
    options: Options = field(default_factory=Options, name="remit")


class Server(Struct, frozen=True):
    name: str
    config: ServerConfig
    file: Path
    workspace: Path
    # Values that may be keys, which no message may repeat.
    secrets: frozenset[str]
    # Where it starts, if it is kept out of the workspace.
    own_folder: Path | None = None
    # The features other than tools that the profile names.
    relayed: frozenset[str] = frozenset()

    @property
    def client_capabilities(self) -> frozenset[str]:
        return self.relayed & {"elicitation", "sampling"}

    @property
    def identity(self) -> str:
        """Stays the same when the entry is edited, as for a new version or a new key."""
        return hashlib.sha256(os.fsencode(f"{self.file}\0{self.name}")).hexdigest()[:32]

    @property
    def sandboxed(self) -> bool:
        return self.config.options.sandbox or self.config.sandbox_enabled

    @property
    def argv(self) -> list[str]:
        return [os.path.expanduser(self.config.command), *map(str, self.config.args)]

    @property
    def cwd(self) -> Path:
        return self.own_folder or self.workspace / os.path.expanduser(self.config.cwd)

    @property
    def env(self) -> dict[str, str]:
        return {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in self.config.env.items()
            if value is not None
        }

    @property
    def key(self) -> str:
        """The same for two entries that reach the same server in the same way."""
        config = self.config
        launch = [self.argv, self.env, config.cwd, config.url, config.headers]
        return hashlib.sha256(json.dumps(launch, sort_keys=True).encode()).hexdigest()[:32]

    def say(self, problem: str) -> str:
        """Word a problem with this server, leaving out its secrets."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            problem = problem.replace(secret, "***")
        return f"MCP server '{self.name}' {problem}"


def parse_server(name: str, entry: Any, file: Path, workspace: Path) -> Server:
    try:
        if not isinstance(entry, dict):
            raise ValueError("the entry must be an object")
        _check_keys(name, entry)
        url = entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl") or ""
        values: set[str] = set()
        # Variables under other clients' keys need not be set.
        keys = ServerConfig.__struct_encode_fields__
        known = {key: entry[key] for key in keys if entry.get(key) is not None}
        known |= {"url": url, "type": _transport(entry)}
        # Not strictly, since a number that comes from a variable is text.
        config = msgspec.convert(_expand(known, workspace, values), ServerConfig, strict=False)
        server = Server(name, config, file, workspace, _secrets(config, values))
        _check_transport(server)
    except (ValueError, RecursionError) as error:
        reason = str(error).replace("`$.", "`")
        raise ConfigError(f"MCP server '{name}' in {file}: {reason}.") from None
    return server


def _transport(entry: dict[str, Any]) -> Any:
    """Clients call this key `type`, `transport` or `transportType`."""
    given = [entry[key] for key in ("type", "transport", "transportType") if entry.get(key)]
    names = [each.get("type") if isinstance(each, dict) else each for each in given]
    names = [re.sub("[_-]|streamable", "", str(name).lower()) for name in names]
    if "sse" in names and "http" in names:
        raise ValueError("it names two transports, `sse` and `http`")
    return "sse" if "sse" in names else next(iter(names), "stdio")


def _secrets(config: ServerConfig, variables: set[str]) -> frozenset[str]:
    """Most people write their keys into the file, and failing servers repeat them."""
    address = urlsplit(config.url)
    values = [
        *variables,
        *(value for value in config.env.values() if isinstance(value, str)),
        *(word for value in config.headers.values() for word in value.split()),
        *(address.path, address.query, address.password or "", config.oauth.client_secret or ""),
    ]
    # Short values and paths would garble messages, and are seldom secret.
    return frozenset(text for text in values if len(text) >= 8 and not os.path.exists(text))


def _check_keys(name: str, entry: dict[str, Any]) -> None:
    if not name or "::" in name or "*" in name or not name.isprintable():
        raise ValueError("a name must be printable, with no `::` or `*`")
    for key in entry:
        plain = re.sub("[_-]", "", key).lower()
        if plain in _OURS:
            raise ValueError(f'`{key}` belongs inside "remit": {{...}}')
        if _SPELLINGS.get(plain, key) != key:
            raise ValueError(f"`{key}` is not read; write `{_SPELLINGS[plain]}`")
    if "envFile" in entry:
        raise ValueError("`envFile` is not read; list the variables in `env`, as ${NAME}")


def _check_transport(server: Server) -> None:
    config = server.config
    if bool(config.command) == bool(config.url):
        raise ValueError("it needs either `command` or `url`")
    if config.url:
        address = urlsplit(config.url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError("`url` must start with http:// or https://")
        if address.port == 0:
            raise ValueError("the port in `url` cannot be 0")
        if server.sandboxed:
            raise ValueError("only a server with a `command` can run in the sandbox")
    for header, value in config.headers.items():
        if not (header + value).isascii() or not (header + value.strip()).isprintable():
            raise ValueError(f"the header {header!r} must be one line of ASCII")


def _expand(value: Any, workspace: Path, values: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _expand(inner, workspace, values) for key, inner in value.items()}
    if isinstance(value, list):
        return [_expand(inner, workspace, values) for inner in value]
    if not isinstance(value, str):
        return value
    places = {
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": os.path.expanduser("~"),
        "pathSeparator": os.sep,
        "/": os.sep,
    }

    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name in places:
            return places[name]
        if name.startswith("input:"):
            raise ValueError(f"only VS Code can ask for {found[0]}; use a variable, as ${{NAME}}")
        text = os.environ.get(name)
        if not text and default is not None:
            return str(default)
        if text is None:
            raise ValueError(f"the variable {name} is not set")
        values.add(text)
        return text

    return _VARIABLE.sub(fill, value)
