"""Judge a call's arguments by a profile's `rules`."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from remit.core.patterns import wildcard
from remit.core.tool import Needs, Tool, to_json, wire_name
from remit.policy.conditions import Schema, alternatives, compile_rules
from remit.policy.grant import ANY_TOOL, Grant
from remit.policy.limits import CallRule
from remit.policy.paths import allowed_path

# A tool that declares no `needs`, as an MCP server's does not, has its paths in these.
_PATH_NAME = re.compile(r"(.*[._])?(path|paths|file|filename|dir|directory|folder)|.*[a-z]Paths?")


class ToolRules:
    """The rules on one tool, compiled."""

    def __init__(self, grant: Grant, tool: Tool) -> None:
        self._grant = grant
        self._parameters = tool.parameters
        self._rules = grant.rules_by_tool[tool.id]
        self._names = {name for rule in self._rules for name, _ in rule.when + rule.unless}
        # Rules with the same `after` come into force together.
        groups: dict[tuple[str, ...], list[CallRule]] = {}
        for rule in self._rules:
            groups.setdefault(rule.after, []).append(_with_resolved_paths(rule, grant))
        self._any = {after: compile_rules(group) for after, group in groups.items()}
        self._each: dict[CallRule, Callable[[Any], bool]] = {}

    def fired(
        self, arguments: dict[str, Any], needs: Needs, used: Collection[str]
    ) -> Iterator[CallRule]:
        """The rules that a call meets, in the grant's order."""
        values = self._values(arguments, needs)
        met = {
            after
            for after, any_fires in self._any.items()
            if any_fires(values) and _in_force(after, used)
        }
        for rule in self._rules if met else ():
            if rule.after in met and self._fires(rule, values):
                yield rule

    def _fires(self, rule: CallRule, values: dict[str, Any]) -> bool:
        if rule not in self._each:
            self._each[rule] = compile_rules([_with_resolved_paths(rule, self._grant)])
        return self._each[rule](values)

    def _values(self, arguments: dict[str, Any], needs: Needs) -> dict[str, Any]:
        """By name, each value that a rule tests. A name that passes through a list has several."""
        paths = {*needs.reads, *needs.writes}

        def resolved(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return [resolved(name, item) for item in value]
            if isinstance(value, str) and (value in paths or _PATH_NAME.fullmatch(name)):
                return _resolved(value, self._grant)
            return value

        values = {}
        for name in self._names:
            parts = name.split(".")
            given = {key: _plain(arguments[key]) for key in _keys_like(parts[0], arguments)}
            found = list(_look_up(given, parts, self._parameters, self._parameters))
            if _MISSING not in found:
                values[name] = resolved(name, found)
        return values


def _resolved(path: str, grant: Grant) -> str:
    """For an isolated child, a file of the real workspace has the same name as its copy."""
    return grant.relative(grant.real_path(path)).removeprefix(f"{grant.project}/")


def _with_resolved_paths(rule: CallRule, grant: Grant) -> CallRule:
    """Write a rule's paths as arguments are, so that `./a/*` and `~/.ssh/*` can match one."""

    def tests(pairs: tuple[tuple[str, str], ...], follow: bool) -> tuple[tuple[str, str], ...]:
        def forms(item: Any) -> list[Any]:
            if not isinstance(item, str) or "\0" in item:
                return [item]
            return [item, allowed_path(item, grant.project), *[_resolved(item, grant)] * follow]

        return tuple(
            (name, to_json([*map(forms, alternatives(msgspec.json.decode(test)))]).decode())
            if _PATH_NAME.fullmatch(name)
            else (name, test)
            for name, test in pairs
        )

    # An agent can make a symlink in the workspace, so none there may widen an `unless`.
    return replace(rule, when=tests(rule.when, True), unless=tests(rule.unless, False))


def _keys_like(name: str, value: dict[str, Any]) -> list[str]:
    """Some servers, such as those in Go, take `Repo` for `repo`, so both must be judged."""
    return [key for key in value if key.casefold() == name.casefold()]


_MISSING = object()


def _plain(value: Any) -> Any:
    """A parsed argument as JSON's values, with the defaults that parsing filled in."""
    if dataclasses.is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    elif isinstance(value, Decimal) and value.is_finite():
        # JSON would make it a string, which no `minimum` can judge.
        return float(value)
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return msgspec.json.decode(to_json(value))


def _look_up(value: Any, names: Sequence[str], schema: Schema, root: Schema) -> Iterator[Any]:
    if not names:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _look_up(item, names, schema, root)
    else:
        name, known = names[0], _properties(schema, root)
        inner = known.get(name, {})
        if not (isinstance(value, dict) and (name in value or "default" in inner)):
            yield _MISSING
            return
        others = (value[key] for key in _keys_like(name, value) if key not in (name, *known))
        for each in (value.get(name, inner.get("default")), *others):
            yield from _look_up(each, names[1:], inner, root)


def _properties(schema: Any, root: Schema, depth: int = 0) -> dict[str, Schema]:
    """The properties of an object's schema, through references, alternatives and lists."""
    if not isinstance(schema, dict) or depth > 8:
        return {}
    inner = [
        schema.get("items"),
        *(s for key in ("anyOf", "oneOf", "allOf") for s in schema.get(key, ())),
    ]
    if reference := re.fullmatch(r"#/(\$defs|definitions)/(.+)", str(schema.get("$ref"))):
        inner.append(root.get(reference[1], {}).get(reference[2]))
    found = {n: s for each in inner for n, s in _properties(each, root, depth + 1).items()}
    own = schema.get("properties", {})
    return found | {name: each if isinstance(each, dict) else {} for name, each in own.items()}


def has_argument(parameters: Schema, name: str) -> bool:
    """An object that lists no properties may hold any, if it is an inner one or says so."""
    schema = parameters
    for part in name.split("."):
        properties = _properties(schema, parameters)
        if part not in properties:
            return (
                not properties
                and (schema is not parameters or schema.get("additionalProperties") is True)
                and schema.get("type", "object") == "object"
            )
        schema = properties[part]
    return True


def _in_force(after: Sequence[str], used: Collection[str]) -> bool:
    # A parent or a child may have tools that this agent's catalogue does not know.
    names = (name for tool_id in used for name in (tool_id, wire_name(tool_id)))
    if ANY_TOOL in used:
        return True
    return not after or any(wildcard(pattern, name) for name in names for pattern in after)
