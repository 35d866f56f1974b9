"""Convert values that a model wrote as JSON inside a string, such as "2" for an integer."""

from collections.abc import Iterable
from typing import Any

import msgspec

type Schema = dict[str, Any]

_TYPE_NAMES = {
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def convert_strings(value: Any, schema: Schema) -> Any:
    """Return `value` with each string decoded that the schema can take only as another type."""
    try:
        return _convert(value, [schema], schema)
    except RecursionError:
        return value


def _convert(value: Any, schemas: list[Any], root: Schema) -> Any:
    forms = _forms(schemas, root)
    if isinstance(value, str) and not any(_may_hold(form, value) for form in forms):
        try:
            decoded = msgspec.json.decode(_PYTHON_WORDS.get(value, value))
        except ValueError, msgspec.DecodeError:
            return value
        if not isinstance(decoded, str) and any(_may_hold(form, decoded) for form in forms):
            value = decoded
    forms = [form for form in forms if _may_hold(form, value)]
    if isinstance(value, dict):
        return {k: _convert(v, [_property(f, k) for f in forms], root) for k, v in value.items()}
    if isinstance(value, list):
        return [_convert(v, [_item(f, n) for f in forms], root) for n, v in enumerate(value)]
    return value


def _forms(schemas: Iterable[Any], root: Schema) -> list[Schema]:
    """List every schema that a value might be meant for, through references and alternatives."""
    forms: list[Schema] = []
    waiting, seen = list(schemas), set()
    while waiting:
        node = waiting.pop()
        if node is True:
            forms.append({})
        elif isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            parts = [part for key in ("anyOf", "oneOf", "allOf") for part in node.get(key, ())]
            if "$ref" in node:
                parts.append(_target(node["$ref"], root))
            waiting += parts
            if not parts or node.keys() & {"type", "properties", "items"}:
                forms.append(node)
    return forms


def _target(pointer: str, root: Schema) -> Any:
    node: Any = root
    try:
        for step in pointer.removeprefix("#").split("/")[1:]:
            node = node[int(step) if isinstance(node, list) else step]
    except LookupError, TypeError, ValueError:
        return True
    return node if pointer == "#" or pointer.startswith("#/") else True


def _may_hold(form: Schema, value: Any) -> bool:
    if "const" in form or "enum" in form:
        return value in form.get("enum", [form.get("const")])
    types = form.get("type")
    types = [types] if isinstance(types, str) else types
    return not types or any(name in types for name in _TYPE_NAMES.get(type(value), ()))


def _property(form: Schema, key: str) -> Any:
    if key in form.get("properties", ()):
        return form["properties"][key]
    # Which pattern applies is the validator's to say, so such a value stays as it is.
    return True if "patternProperties" in form else form.get("additionalProperties", not form)


def _item(form: Schema, index: int) -> Any:
    items = form.get("items", True)
    # Older drafts list a tuple's schemas under `items`.
    first, rest = (items, True) if isinstance(items, list) else (form.get("prefixItems", ()), items)
    return first[index] if index < len(first) else rest
