"""The built-in tools as bundles, for `Profile(capabilities=[...])`."""

import os
from collections.abc import Callable

from remit.context.extensions import Capability
from remit.context.session import SessionView
from remit.core.errors import ConfigError
from remit.core.protocols import Sandbox
from remit.tools import FAMILIES

type Folder = str | os.PathLike[str]


def filesystem(
    *folders: Folder,
    write: bool = True,
    shell: bool = False,
    sandbox: Callable[[SessionView], Sandbox] | None = None,
) -> Capability:
    """The file tools, limited to `folders` if any are given.

    Args:
        shell: Add `shell_exec` and `python_exec`.
        sandbox: Makes a sandbox of your own for each session, and implies `shell`. It must hold
            the limits in `session.grant` itself.
    """
    tools = FAMILIES["files"] + (FAMILIES["edits"] if write else ())
    if shell or sandbox:
        tools += FAMILIES["shell"] + FAMILIES["python"]
    roots = [os.fspath(folder) for folder in folders] or None
    return Capability(
        name="filesystem",
        tools=tools,
        read=roots,
        write=roots if write else [],
        sandbox=sandbox,
    )


def web() -> Capability:
    return Capability(name="web", tools=FAMILIES["web"])


def browser() -> Capability:
    return Capability(name="browser", tools=FAMILIES["browser"])


def memory() -> Capability:
    return Capability(name="memory", tools=FAMILIES["memory"])


def knowledge(*folders: Folder) -> Capability:
    """Search and read folders of documents. With none, those that the config names."""
    if not folders:
        return Capability(name="knowledge", tools=FAMILIES["knowledge"])
    from remit.tools.knowledge.documents import knowledge_tools

    found = _existing(folders)
    return Capability(name="knowledge", tools=knowledge_tools(found), also_read=found)


def skills(*folders: Folder) -> Capability:
    """List the SKILL.md folders below `folders`, and load one on request."""
    if not folders:
        return Capability(name="skills", tools=FAMILIES["skills"])
    from remit.tools.knowledge.skills import skill_index, skill_tools

    found = _existing(folders)
    index = [skill_index(found)]
    return Capability(name="skills", tools=skill_tools(found), context=index, also_read=found)


def ask_user() -> Capability:
    return Capability(name="ask_user", tools=["tool::ask_user"])


def todo() -> Capability:
    return Capability(name="todo", tools=["tool::todo_write"])


def orchestration() -> Capability:
    return Capability(name="orchestration", tools=FAMILIES["subagents"])


def _existing(folders: tuple[Folder, ...]) -> list[str]:
    found = [os.path.realpath(os.path.expanduser(folder)) for folder in folders]
    for folder in found:
        if not os.path.isdir(folder):
            raise ConfigError(f"{folder} is not a folder.")
    return found
