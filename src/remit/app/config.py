"""Read the user's `config.toml`, and over it a trusted project's."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from remit.core.errors import ConfigError, did_you_mean
from remit.core.settings import Folders, Settings
from remit.policy.environment import check_pass_env
from remit.profiles.files import decode, read_config_file
from remit.profiles.syntax import parse_toml
from remit.profiles.trust import Trust, digest

PROJECT_CONFIG = ".remit/config.toml"
PROJECT_MCP_FILES = (".mcp.json", ".vscode/mcp.json")
_ADDED_UP = ("plugins", "knowledge", "skills")


def load_settings(workspace: Path, folders: Folders, trust: Trust, warnings: list[str]) -> Settings:
    values: dict[str, Any] = {}
    if os.path.lexists(path := folders.config / "config.toml"):
        values = _parse(read_config_file(path), path, folders.config, folders)
    if (
        content := trusted_content(path := workspace / PROJECT_CONFIG, trust, warnings)
    ) is not None:
        project = _parse(content, path, workspace, folders)
        if "in_container" in project.get("sandbox", {}):
            raise ConfigError(f"{path}: only your own config.toml may set `sandbox.in_container`.")
        files = [Path(each) for each in project.get("plugins", ()) if each.endswith(".py")]
        if changed := [file for file in files if not trust.covers(file, read_config_file(file))]:
            # A plugin may hold a hook that restricts, so running without it is not safe either.
            raise ConfigError(f"{changed[0]} is new or changed. Read it and run `remit trust`.")
        for key, value in project.items():
            if isinstance(value, dict):
                values[key] = values.get(key, {}) | value
            else:
                values[key] = values.get(key, []) + value if key in _ADDED_UP else value
    elif os.path.lexists(path) and trust.knew(path):
        # It may have held a hook or a sandbox setting that the user counts on.
        raise ConfigError(f"{path} has changed. Read it and run `remit trust`.")
    return _convert(values, folders)


def trusted_content(path: Path, trust: Trust, warnings: list[str]) -> bytes | None:
    """Read a project's file, if it has one and the user trusts it."""
    if not os.path.lexists(path):
        return None
    if trust.covers(path, content := read_config_file(path)):
        return content
    warnings.append(f"{path} is new or changed, so it is ignored until you run `remit trust`.")
    return None


def file_digests(paths: Iterable[str | Path]) -> dict[str, str]:
    return {str(path): digest(read_config_file(Path(path))) for path in paths}


def project_plugins(workspace: Path, folders: Folders) -> list[Path]:
    """The Python files that the project's config names, trusted or not."""
    if not os.path.lexists(path := workspace / PROJECT_CONFIG):
        return []
    plugins = _parse(read_config_file(path), path, workspace, folders).get("plugins", ())
    return [Path(each) for each in plugins if each.endswith(".py")]


def _parse(content: bytes, path: Path, base: Path, folders: Folders) -> dict[str, Any]:
    """Check one file by itself, so that an error has its line, and make its paths absolute."""
    values, lines = parse_toml(decode(content, str(path)), str(path))
    if "folders" in values:
        raise ConfigError(f"{path}:{lines.get('folders', 1)}: the XDG variables set the folders.")
    try:
        _convert(values, folders)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        key = re.sub(r"\[.*?\]|`", "", place)
        if unknown := re.search(r"unknown field `(.*)`", problem):
            table = getattr(Settings(folders=folders), key) if key else Settings
            key = f"{key}.{unknown[1]}".lstrip(".")
            problem = f"no such setting.{did_you_mean(unknown[1], table.__struct_fields__)}"
        raise ConfigError(f"{path}:{lines.get(key, 1)}: `{key}`: {problem}") from None

    check_pass_env(
        values.get("sandbox", {}).get("pass_env", ()), f"{path}:{lines.get('sandbox.pass_env', 1)}"
    )

    def absolute(name: str) -> str:
        return os.path.normpath(base / os.path.expanduser(name))

    for key in values.keys() & _ADDED_UP:
        is_module = key == "plugins"
        values[key] = [
            name if is_module and not name.endswith(".py") else absolute(name)
            for name in values[key]
        ]
    if values.get("database") and "://" not in values["database"]:
        values["database"] = absolute(values["database"])
    return values


def _convert(values: dict[str, Any], folders: Folders) -> Settings:
    return msgspec.convert({**values, "folders": folders}, Settings)
