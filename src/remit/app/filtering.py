"""Apply a profile to tool definitions, for people who keep their own loop."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from remit.core.errors import ConfigError
from remit.core.folders import default_folders
from remit.core.tool import Tool
from remit.profiles.library import Library
from remit.profiles.profile import Profile
from remit.profiles.resolve import resolve
from remit.tools.catalogue import BUILT_IN_NAMES, Catalogue

# A definition need not list its arguments, and no call is judged here.
ANY = {"additionalProperties": True}


def filter_tools[Definition: Mapping[str, Any]](
    definitions: Iterable[Definition], profile: str | Profile
) -> list[Definition]:
    """Keep the definitions that a profile allows, by their `function_id`, `id` or `name`.

    A definition's effects are its `effects`, else those of the built-in tool with its id, else all
    four. An unknown profile is an error.
    """
    library = Library(Path.cwd(), default_folders())
    found = library.link(profile) if isinstance(profile, Profile) else library.find(profile)
    if not isinstance(found, Profile):
        raise ConfigError("filter_tools cannot take a dynamic profile.")
    ids = {name: tool_id for tool_id, name in BUILT_IN_NAMES.items()}
    built_in = Catalogue()
    tools: list[tuple[Definition, Tool]] = []
    for definition in definitions:
        key = _key(definition)
        tool_id, effects = ids.get(key, key), definition.get("effects")
        if effects is None and tool_id in BUILT_IN_NAMES:
            tools.append((definition, built_in.load(tool_id)))
        else:
            tools.append((definition, Tool(dict, name=tool_id, effects=effects, parameters=ANY)))
    by_id = {tool.id: tool for _, tool in tools}
    names = BUILT_IN_NAMES | {tool.id: tool.name for tool in by_id.values()}
    unused: Tool = Tool(dict, effects=(), parameters=ANY)
    grant, _ = resolve(found, names, lambda tool_id: by_id.get(tool_id, unused), str(Path.cwd()))
    denied = {
        tool_id
        for tool_id, rules in grant.rules_by_tool.items()
        if any(r.outcome == "deny" and not (r.when or r.unless or r.after) for r in rules)
    }
    kept = grant.tools.keys() - denied
    return [definition for definition, tool in tools if tool.id in kept]


def _key(definition: Mapping[str, Any]) -> str:
    # Chat Completions nests the name.
    nested = definition.get("function") or {}
    keys = [definition.get(field) for field in ("function_id", "id", "name")] + [nested.get("name")]
    if not (key := next(filter(None, keys), None)):
        raise ConfigError(f"A tool definition has no function_id, id or name: {definition!r:.200}")
    return str(key)
