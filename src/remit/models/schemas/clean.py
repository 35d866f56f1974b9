"""Respell a JSON Schema in the one draft and top-level shape that providers take."""

import re
from typing import Any
from urllib.parse import unquote

import msgspec

type Schema = dict[str, Any]

_NOISE = {"$schema", "$id", "$comment", "title", "$defs", "definitions"}
_SCHEMA_VALUED = {
    *("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
_LIST_VALUED = {"anyOf", "oneOf", "allOf", "prefixItems"}
_MAP_VALUED = {"properties", "patternProperties", "dependentSchemas"}
_TYPES = {"string", "number", "integer", "boolean", "array", "object", "null"}
_TYPE_ALIASES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "dict": "object",
}
_NOT_AT_TOP = ("anyOf", "oneOf", "allOf", "not", "enum", "const")


class Unfixable(Exception):
    """No form of this schema would suit the provider. The message says why."""


def clean(schema: Schema) -> Schema:
    """Rewrite any draft as 2020-12, with an object at the top and only the `$defs` in use."""
    return _Cleaner(schema).run()


def describe_rules(node: Schema, rules: Schema) -> Schema:
    """Add to a node's description the rules that a provider has no field for."""
    if not rules:
        return node
    words = "; ".join(f"{key}: {msgspec.json.encode(rule).decode()}" for key, rule in rules.items())
    return {**node, "description": f"{node.get('description', '')} ({words})".lstrip()}


class _Cleaner:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._names: dict[str, str] = {}
        self._definitions: Schema = {}

    def run(self) -> Schema:
        top = self._flatten(self._clean(self._root))
        if not top.get("required"):
            top.pop("required", None)
        used = _definitions_used(top, self._definitions) if self._definitions else {}
        return {**top, "$defs": used} if used else top

    def _clean(self, node: Any) -> Any:
        if isinstance(node, bool):
            return node
        if not isinstance(node, dict):
            raise Unfixable(f"its schema has {str(node)[:40]!r} where a schema belongs")
        clean: Schema = {}
        for key, value in _modern(node).items():
            if key in _NOISE:
                continue
            if key in _MAP_VALUED:
                pairs = _expect(dict, key, value).items()
                clean[key] = {name: self._child(child) for name, child in pairs}
            elif key in _LIST_VALUED:
                clean[key] = [self._child(child) for child in _expect(list, key, value)]
            elif key in _SCHEMA_VALUED:
                clean[key] = self._clean(value)
            elif key == "$ref":
                clean[key] = self._reference(_expect(str, key, value))
            elif key == "type":
                clean |= _type(value)
            elif key == "required":
                # Draft 3's `required: true` means nothing to later drafts.
                if value and isinstance(value, list):
                    clean[key] = list(dict.fromkeys(map(str, value)))
            elif key != "description" or (value and isinstance(value, str)):
                clean[key] = value
        if "array" in clean.get("type", ()):
            clean.setdefault("items", {})
        return clean

    def _child(self, node: Any) -> Schema:
        clean: Schema | bool = self._clean(node)
        return ({} if clean else {"not": {}}) if isinstance(clean, bool) else clean

    def _reference(self, pointer: str) -> str:
        """Move what a reference points at under `$defs`, wherever it was."""
        if pointer not in self._names:
            name = re.sub(r"\W", "_", pointer.rpartition("/")[2], flags=re.A)
            while name in self._names.values():
                name += "_"
            self._names[pointer] = name
            self._definitions[name] = self._child(follow(self._root, pointer))
        return f"#/$defs/{self._names[pointer]}"

    def _flatten(self, node: Schema) -> Schema:
        """Providers want a plain object at the top, so merge its references and alternatives."""
        if "object" not in node.get("type", "object"):
            raise Unfixable("its arguments are not an object")
        top = {key: value for key, value in node.items() if key not in (*_NOT_AT_TOP, "$ref")}
        top |= {"type": "object", "properties": dict(node.get("properties", {}))}
        parts = list(node.get("allOf", ()))
        if "$ref" in node:
            parts.append(self._definitions[definition_name(node)])
        parts = [self._flatten(part) for part in parts]
        for key in ("anyOf", "oneOf"):
            if key in node:
                objects = [part for part in node[key] if "object" in part.get("type", "object")]
                parts.append(_either([self._flatten(part) for part in objects]))
        for part in parts:
            for name, child in part["properties"].items():
                known = top["properties"].get(name, {})
                if known.keys() <= {"description"}:
                    top["properties"][name] = child | known
            top["required"] = list(
                dict.fromkeys(top.get("required", []) + part.get("required", []))
            )
            if notes := " ".join(filter(None, (top.get("description"), part.get("description")))):
                top["description"] = notes
        if parts:
            # It could count on the parts that are gone.
            top.pop("unevaluatedProperties", None)
        return top


def _either(choices: list[Schema]) -> Schema:
    """One object that accepts what any of the choices does, and says in words what they need."""
    if not choices:
        raise Unfixable("its arguments are not an object")
    forms: dict[str, list[Schema]] = {}
    for choice in choices:
        for name, child in choice["properties"].items():
            if child not in forms.setdefault(name, []):
                forms[name].append(child)
    needs = [choice.get("required", []) for choice in choices]
    merged: Schema = {
        "properties": {
            n: found[0] if len(found) == 1 else {"anyOf": found} for n, found in forms.items()
        },
        "required": [name for name in needs[0] if all(name in need for need in needs)],
    }
    if all(needs) and any(need != needs[0] for need in needs):
        merged["description"] = f"Give {' or '.join('(' + ', '.join(n) + ')' for n in needs)}."
    return merged


def _modern(node: Schema) -> Schema:
    """Respell what older drafts wrote differently."""
    if isinstance(node.get("items"), list):
        node = {**node, "prefixItems": node["items"], "items": node.get("additionalItems", {})}
        node.pop("additionalItems", None)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool):
            node = dict(node)
            if node.pop(flag) and bound in node:
                node[flag] = node.pop(bound)
    return node


def _type(value: Any) -> Schema:
    if isinstance(value, str) and value in _TYPES:
        return {"type": value}
    names = [str(name).lower() for name in (value if isinstance(value, list) else [value])]
    names = list(dict.fromkeys(_TYPE_ALIASES.get(name, name) for name in names))
    if not names or not _TYPES.issuperset(names):
        return {}
    return {"type": names[0] if len(names) == 1 else names}


def _expect(kind: type, key: str, value: Any) -> Any:
    if not isinstance(value, kind):
        raise Unfixable(f"`{key}` in its schema is not a {kind.__name__}")
    return value


def follow(root: Schema, pointer: str) -> Any:
    start, *steps = unquote(pointer).split("/")
    node: Any = root
    try:
        if start == "#":
            for step in steps:
                key = step.replace("~1", "/").replace("~0", "~")
                node = node[int(key) if isinstance(node, list) else key]
            return node
    except LookupError, TypeError, ValueError:
        pass
    raise Unfixable(f"its schema refers to {pointer}, which is not in it")


def definition_name(node: Schema) -> str:
    return str(node["$ref"]).removeprefix("#/$defs/")


def _definitions_used(top: Schema, definitions: Schema) -> Schema:
    used: Schema = {}
    waiting: list[Any] = [top]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting += node
        elif isinstance(node, dict):
            waiting += node.values()
            name = definition_name(node) if "$ref" in node else None
            if name in definitions and name not in used:
                used[name] = definitions[name]
                waiting.append(used[name])
    return used
