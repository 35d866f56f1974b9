"""Write profiles as Markdown files."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from remit.core.errors import ConfigError
from remit.profiles.fields import Fields
from remit.profiles.profile import Profile

_STARTER = """\
# Ids, patterns such as tool::git_*, and groups such as read, shell, save, patch and browser.
# `remit tools list` shows them all. {tools}
# Takes tools away, and always wins.
# deny: [tool::file_delete]

{behavior}behavior:
{behavior}  read_only: true         # your files never change, even through the shell
{behavior}  no_network: true        # no web tools, and commands cannot connect
#   confirm_writes: true  # ask before each change

# paths:
#   write: [docs]
#   hide: [.env, "*.pem"]
# hosts: [docs.python.org]
# commands:
#   allow: ["git diff *", "pytest *"]
#   ask: ["git push *"]
"""


def starter(name: str, parent: str | None) -> str:
    """A profile that can only read, or that is its parent, with the other fields as comments."""
    fields = {"name": name, "description": "What this agent is for"}
    tools = "These add to the parent's.\n# tools: [read]\n" if parent else "\ntools: [read]\n"
    rest = _STARTER.format(tools=tools, behavior="# " if parent else "").replace(" \n", "\n")
    head = _yaml(fields | ({"extends": parent} if parent else {}))
    return f"---\n{head}\n{rest}---\nSay here what the agent does, and how.\n"


def written_fields(profile: Profile) -> dict[str, Any]:
    """What a profile's own file would say."""
    values = {key: getattr(profile, key) for key in Fields.__struct_fields__}
    values["extends"] = tuple(parent.reference for parent in profile.parents)
    if profile.invocation.subagents:
        # Remit's format cannot say which subagents may be started, so none may.
        values["deny"] = (*profile.deny, "subagent")
    return _changed(msgspec.to_builtins(values), msgspec.to_builtins(Fields(name="")))


def to_markdown(fields: Mapping[str, Any], comments: Sequence[str] = ()) -> str:
    values = dict(fields)
    prompt = values.pop("system_prompt", "")
    values["description"] = " ".join(values.get("description", "").split()) or values["name"]
    notes = "".join(f"# {' '.join(filter(None, map(_printable, c.split())))}\n" for c in comments)
    return f"---\n{notes}{_yaml(values)}---\n{prompt}".rstrip() + "\n"


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise ConfigError(f"A profile's name is up to 64 letters, digits and dashes, not '{name}'.")


def _changed(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _changed(value, defaults[key]) if isinstance(value, dict) else value
        for key, value in values.items()
        if value != defaults[key]
    }


def _printable(word: str) -> str:
    return "".join(filter(str.isprintable, word))


def _yaml(values: Mapping[str, Any]) -> str:
    import yaml

    # Through JSON, tuples become lists and no two values are one object, which YAML would alias.
    plain = msgspec.json.decode(msgspec.json.encode(values))
    return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=1 << 20)
