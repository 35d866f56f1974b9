"""Cut a cleaned schema down to its shape, for providers that take little of JSON Schema."""

from collections.abc import Iterator
from typing import Any

from remit.models.schemas.clean import Schema, Unfixable, clean, describe_rules, follow

_SHAPE = {"type", "description", "enum", "required", "nullable", "$ref"}


def simplify(schema: Schema, *, objects_as_text: bool = False) -> Schema:
    """Keep the types and names, and say every other rule in words.

    Some providers refuse an object with no properties. `objects_as_text` asks for those as JSON in
    a string, which the gate converts back.
    """
    simple = _shape(schema)
    for node in list(_nodes(simple)):
        if "object" in node.get("type", ()) and not node.setdefault("properties", {}):
            node.pop("required", None)
            if objects_as_text and node is not simple:
                del node["properties"]
                node["type"] = "string"
                node["description"] = f"{node.get('description', '')} (a JSON object)".lstrip()
    return simple


def for_output(schema: Schema) -> Schema | None:
    """Return a form for a provider's structured output, or `None` if the schema has none.

    The provider then allows no other answer, so this must not bar one that the caller may want.
    That rules out all but an object at the top, and any object whose keys are not all named.
    """
    try:
        top = follow(schema, schema["$ref"]) if "$ref" in schema else schema
        if "properties" not in top or top.keys() & {"anyOf", "oneOf", "allOf"}:
            return None
        if top.get("type", "object") != "object":
            return None
        cleaned = clean(schema)
        if not all(map(_can_close, _nodes(cleaned))):
            return None
        closed = _shape(cleaned)
    except Unfixable, RecursionError:
        return None
    for node in _nodes(closed):
        if "properties" in node:
            node["additionalProperties"] = False
        elif "$ref" in node:
            # Providers allow nothing beside a reference.
            node.pop("description", None)
    return closed


def is_strict(schema: Schema) -> bool:
    """OpenAI enforces an output schema only if every property is required."""
    return all(set(n.get("properties", ())) == set(n.get("required", ())) for n in _nodes(schema))


def _can_close(node: Schema) -> bool:
    if node.keys() & {"allOf", "prefixItems", "patternProperties"}:
        return False
    if "object" in node.get("type", ()) or "properties" in node:
        named = node.get("properties", {}).keys()
        is_open = not named or node.get("additionalProperties", False) is not False
        return not is_open and named >= set(node.get("required", ()))
    return bool(node.keys() & {"type", "enum", "const", "anyOf", "oneOf", "$ref"})


def _shape(node: Any) -> Schema:
    if not isinstance(node, dict):
        return {}
    shape: Schema = {}
    rules: Schema = {}
    for key, value in node.items():
        if key in ("properties", "$defs"):
            shape[key] = {name: _shape(child) for name, child in value.items()}
        elif key in ("anyOf", "oneOf"):
            shape["anyOf"] = [_shape(choice) for choice in value]
        elif key == "items":
            shape[key] = {} if "prefixItems" in node else _shape(value)
        elif key == "const":
            shape["enum"] = [value]
        elif key in _SHAPE:
            shape[key] = value
        elif key != "additionalProperties" or isinstance(value, dict):
            rules[key] = value
    if "properties" in shape:
        shape.setdefault("type", "object")
    elif (values := shape.get("enum")) and all(isinstance(value, str) for value in values):
        shape.setdefault("type", "string")
    return describe_rules(shape, rules)


def _nodes(node: Any) -> Iterator[Schema]:
    if isinstance(node, dict):
        yield node
        named = (*node.get("properties", {}).values(), *node.get("$defs", {}).values())
        for child in (*named, *node.get("anyOf", ()), *node.get("oneOf", ()), node.get("items")):
            yield from _nodes(child)
