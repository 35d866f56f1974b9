"""A JSON Schema for profile files, for editors."""

from typing import Any

import msgspec

from remit.profiles.fields import SECTIONS, Fields
from remit.profiles.selection import GROUPS

_MEANINGS = {
    "name": "The name that -p finds.",
    "description": "What the agent is for. Required, except in a YAML agent file.",
    "system_prompt": "Added to the base prompt. In Markdown it is the body.",
    "tools": "Ids, wire names, * patterns and groups. Omitted: every tool, or the parents'.",
    "deny": "Tools to take away. Always beats tools.",
    "extends": "Profiles to build on, by name or path. Tools add up, and limits accumulate.",
    "behavior": "Hard rules.",
    "behavior.read_only": "The user's files never change.",
    "behavior.no_network": "No tool or command reaches the network.",
    "behavior.confirm_writes": "Ask before each call that can change something.",
    "paths": "Where tools and commands may read and write. The default is the workspace.",
    "paths.read": "Paths that may be read.",
    "paths.write": "Paths that may be changed.",
    "paths.hide": "Paths that may be neither read nor changed.",
    "paths.protect": "Paths that may be read but not changed.",
    "paths.reveal": "Secret files, such as .env, that may be read as they are.",
    "hosts": "The only hosts that tools and commands may connect to.",
    "private_hosts": "Loopback and private addresses that may be reached without asking.",
    "commands": "Rules for the shell.",
    "commands.allow": "The only commands that may run.",
    "commands.ask": "Commands that need approval.",
    "commands.deny": "Commands that never run.",
    "rules": "Calls to deny or to ask about, by their arguments or by what came before.",
    "secrets": "Variables, each with the only hosts that receive its value.",
    "pass_env": "Variables that commands get as they are.",
    "delegates": "Profiles that this one may start with their own tools.",
    "unconfined": "Run commands outside the sandbox, each after approval.",
    "model": "The default model, as provider:name.",
    "max_turns": "The most model calls in one run.",
    "model_settings": "How the model is asked to answer, and which to try if it fails.",
    "max_tokens": "The most tokens that a run and its subagents may use.",
    "max_cost": "The most US dollars that a run and its subagents may use.",
    "tool_budget": "Tokens of tool definitions above which tool search is used. 0 sends all.",
    "pin": "Tools that tool search always sends.",
    "audit_database": "In a policy, the PostgreSQL database that gets the audit record.",
}


def profile_schema(tool_ids: list[str]) -> dict[str, Any]:
    """`tool_ids` are offered as completions. Any other pattern is valid too."""
    _, definitions = msgspec.json.schema_components([Fields], ref_template="#/definitions/{name}")
    properties = _properties(definitions, "Fields", "")
    tool = {"anyOf": [{"enum": [*GROUPS, *tool_ids]}, {"type": "string"}]}
    for key in ("tools", "deny", "pin"):
        properties[key]["items"] = {"$ref": "#/definitions/tool"}
    rule = definitions["RuleFields"]
    for key in ("deny", "ask", "exempt", "after"):
        rule["properties"][key] = {"type": ["array", "string"]}
    # A YAML agent file's names for the same things.
    properties |= {"profile": properties["extends"], "instructions": properties["system_prompt"]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Remit profile",
        "type": "object",
        "required": ["name"],
        "properties": properties,
        "additionalProperties": False,
        "definitions": {
            "tool": tool,
            "RuleFields": rule,
            "ModelSettings": definitions["ModelSettings"],
        },
    }


def _properties(definitions: dict[str, Any], struct: str, prefix: str) -> dict[str, Any]:
    properties = {}
    for key, schema in definitions[struct]["properties"].items():
        if not prefix and key in SECTIONS:
            inner = _properties(definitions, SECTIONS[key].__name__, f"{key}.")
            schema = {"type": "object", "properties": inner, "additionalProperties": False}
        elif key != "rules" and any(
            each.get("type") == "array" for each in schema.get("anyOf", [schema])
        ):
            # A list may be written as one string, or left blank.
            schema = {"type": ["array", "string", "null"], "items": {"type": "string"}}
        kept = {name: value for name, value in schema.items() if name != "default"}
        properties[key] = {"description": _MEANINGS[prefix + key], **kept}
    return properties
