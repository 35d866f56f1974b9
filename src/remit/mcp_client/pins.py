"""The definitions of a server's tools that the user has accepted.

A server's first list is accepted as it is. After that, a tool that differs from every accepted
definition is held back, since its description goes straight to the model.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from remit.core.errors import ConfigError
from remit.mcp_client.cache import Listed
from remit.mcp_client.config import Server
from remit.policy.grant import Removal
from remit.profiles.files import read_config_file
from remit.profiles.trust import Trust

# No agent can write below `.remit`, and the file counts only as `remit trust` saw it.
PROJECT_PINS = ".remit/mcp-pins.json"

type ProjectPins = Mapping[str, Sequence[Listed]]


class Change(Struct, frozen=True):
    """`before` is `None` for a new tool."""

    before: Listed | None
    after: Listed

    def diff(self) -> list[str]:
        from difflib import unified_diff

        lines = unified_diff(_as_lines(self.before), _as_lines(self.after), lineterm="")
        return list(lines)[2:]


def _as_lines(definition: object) -> list[str]:
    """In ASCII, so that characters which a person cannot see show as escapes."""
    import json

    if definition is None:
        return []
    return json.dumps(msgspec.to_builtins(definition), indent=2, sort_keys=True).split("\n")


class _Stored(Struct):
    # Each accepted definition of each tool, the latest last.
    accepted: dict[str, list[Listed]] = {}
    # Some tools are listed only to some clients, so `remit mcp accept` may not see them itself.
    pending: dict[str, Listed] = {}


class Pins:
    """One server's pins, in the data folder, which no agent can reach."""

    def __init__(self, server: Server, data: Path, from_project: Sequence[Listed] | None) -> None:
        self.file = data / "mcp-pins" / f"{server.identity}.json"
        self._from_project = {tool.name: tool for tool in from_project or ()}
        self._project_has_pins = from_project is not None
        self._stored = _Stored()
        self._read_version: tuple[int, int] | None = None

    def review(self, tools: Sequence[Listed]) -> dict[str, Change]:
        """Return, by name, each of these tools that is not as it was accepted."""
        if not self._load() and not self._project_has_pins:
            if tools:
                self.accept(tools)
            return {}
        changes = {tool.name: change for tool in tools if (change := self._change(tool))}
        listed = {tool.name for tool in tools}
        pending = {name: tool for name, tool in self._stored.pending.items() if name not in listed}
        pending |= {name: change.after for name, change in changes.items()}
        if pending != self._stored.pending:
            self._stored.pending = pending
            self._save()
        return changes

    def pending(self) -> list[Change]:
        self._load()
        return [change for tool in self._stored.pending.values() if (change := self._change(tool))]

    def accept(self, tools: Sequence[Listed]) -> None:
        self._load()
        for tool in tools:
            self._stored.accepted.setdefault(tool.name, []).append(tool)
            self._stored.pending.pop(tool.name, None)
        self._save()

    def removal(self, change: Change) -> Removal:
        what = "has changed" if change.before else "is new"
        reason = f"{what}, and is held back until `remit mcp accept`"
        return Removal(reason, "pinned tools", str(self.file))

    def latest(self) -> dict[str, Listed]:
        self._load()
        accepted = {name: versions[-1] for name, versions in self._stored.accepted.items()}
        return self._from_project | accepted

    def _change(self, tool: Listed) -> Change | None:
        versions = self._stored.accepted.get(tool.name, [])
        from_project = self._from_project.get(tool.name)
        if tool in versions or tool == from_project:
            return None
        return Change(versions[-1] if versions else from_project, tool)

    def _load(self) -> bool:
        """Read the file if another process has changed it. Tell whether there is one."""
        try:
            status = self.file.stat()
            if (version := (status.st_ino, status.st_mtime_ns)) != self._read_version:
                self._stored = msgspec.json.decode(self.file.read_bytes(), type=_Stored)
                self._read_version = version
        except FileNotFoundError:
            self._stored = _Stored()
            return False
        except (OSError, msgspec.DecodeError) as error:
            raise ConfigError(f"Cannot read the pinned tools in {self.file}: {error}") from None
        return True

    def _save(self) -> None:
        self.file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write(self.file, msgspec.json.encode(self._stored))


def read_project_pins(workspace: Path, data: Path) -> ProjectPins | None:
    """Return `None` if the project has a file of pins that the user has not trusted."""
    if not os.path.lexists(file := workspace / PROJECT_PINS):
        return {}
    if not Trust(workspace, data).covers(file, content := read_config_file(file)):
        return None
    try:
        return msgspec.json.decode(content, type=dict[str, list[Listed]])
    except msgspec.DecodeError as error:
        raise ConfigError(f"{file} is not a file of pinned tools: {error}.") from None


def write_project_pins(workspace: Path, pins: ProjectPins) -> None:
    _write(workspace / PROJECT_PINS, "\n".join([*_as_lines(dict(pins)), ""]).encode())


def _write(file: Path, content: bytes) -> None:
    draft = file.with_suffix(f".{os.urandom(6).hex()}")
    try:
        file.parent.mkdir(exist_ok=True)
        draft.write_bytes(content)
        draft.replace(file)
    except OSError as error:
        raise ConfigError(f"Cannot keep the pinned tools in {file}: {error.strerror}.") from None
