"""Keep a user's own server out of the workspace, which may be anyone's clone.

Launchers such as `npx` and `uv run` take programs and settings from the folder that they start in,
and many servers read a `.env` there. Starting elsewhere covers all of them at once.
"""

import os
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from remit.core.settings import Folders
from remit.mcp_client.config import SCRIPT_SUFFIXES, Server

# `.`, `./docs` or `../other`, alone or as an option's value.
_RELATIVE = re.compile(r"(--?[\w-]+=)?(\.\.?(?:/.*)?)")
# Not a plain `path`, which is as often a place in some remote system.
_NAMES_A_FOLDER = re.compile(r"repo|dir|cwd|root|project|workspace", re.IGNORECASE)


def with_start_folder(server: Server, folders: Folders) -> Server:
    if server.config.cwd or server.config.url:
        return server
    for_every_project = server.file.parent == folders.config
    if not for_every_project and (
        server.file.is_relative_to(server.workspace) or _runs_project_code(server)
    ):
        return server
    # A sandbox hides Remit's data folder.
    folder = Path("/") if server.sandboxed else folders.data / "mcp-servers" / server.identity
    args = [_in_workspace(str(word), server.workspace) for word in server.config.args]
    return replace(server, config=replace(server.config, args=[*args]), own_folder=folder)


def _runs_project_code(server: Server) -> bool:
    """Tell whether the entry names a program by a path that is relative to the workspace."""
    scripts = [word.split()[-1] for word in server.argv if word.endswith(SCRIPT_SUFFIXES)]
    programs = [*scripts, server.argv[0]] if os.sep in server.argv[0] else scripts
    return any(not os.path.isabs(program) for program in programs)


def _in_workspace(word: str, workspace: Path) -> str:
    found = _RELATIVE.fullmatch(word)
    if not found or word.endswith(SCRIPT_SUFFIXES):
        return word
    return (found[1] or "") + os.path.normpath(workspace / found[2])


def with_workspace(arguments: dict[str, Any], workspace: str) -> dict[str, Any]:
    """A model that writes `repo_path: "."` means the workspace, wherever the server started."""
    return {
        name: workspace if value in (".", "./") and _NAMES_A_FOLDER.search(name) else value
        for name, value in arguments.items()
    }
