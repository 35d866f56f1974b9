"""Rewrite a cleaned schema in the subset of OpenAPI that Gemini's function declarations take."""

from typing import Any

from remit.models.schemas.clean import Schema, Unfixable, definition_name, describe_rules

_KEPT = {
    *("description", "default", "nullable", "pattern", "minimum", "maximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
# Rules that Gemini has no field for, and that the model should still know.
_DESCRIBED = ("enum", "format", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems")
# References that each use the next twice would otherwise grow without bound.
_MOST_NODES = 20_000


def for_gemini(schema: Schema) -> Schema:
    return {"properties": {}, **_Rewriter(schema.get("$defs", {})).rewrite(schema, ())}


class _Rewriter:
    def __init__(self, definitions: Schema) -> None:
        self._definitions = definitions
        self._nodes = 0

    def rewrite(self, node: Any, within: tuple[str, ...]) -> Schema:
        """`within` names the definitions being written out, so that recursion can stop."""
        if not isinstance(node, dict):
            return {}
        forms = [self._plain(form, path) for form, path in self._forms(node, within)]
        typed = [form for form in forms if form.get("type") != "null"]
        if len(typed) < len(forms):
            typed = [form | {"nullable": True} for form in typed or [_without(forms[0], "type")]]
        # Gemini allows nothing beside `anyOf`, so each form carries the description.
        return {"anyOf": typed} if len(typed) > 1 else typed[0]

    def _forms(self, node: Schema, within: tuple[str, ...]) -> list[tuple[Schema, tuple[str, ...]]]:
        """Write out references and alternatives, as nodes with one type each."""
        self._nodes += 1
        if self._nodes > _MOST_NODES:
            raise Unfixable("its schema is too large once its references are written out")
        if "$ref" in node:
            name = definition_name(node)
            target = self._definitions[name]
            if name in within:
                target = {key: target[key] for key in ("type", "description") if key in target}
            return self._forms(_merge(target, _without(node, "$ref")), (*within, name))
        if parts := node.get("allOf"):
            choices = [_merge(parts[0], {**node, "allOf": parts[1:]})]
        elif key := next((key for key in ("anyOf", "oneOf") if node.get(key)), None):
            choices = [_merge(_without(node, key), choice) for choice in node[key]]
        elif isinstance(node.get("type"), list):
            choices = [{**node, "type": kind} for kind in node["type"]]
        else:
            return [(node, within)]
        return [form for choice in choices for form in self._forms(choice, within)]

    def _plain(self, node: Schema, within: tuple[str, ...]) -> Schema:
        node = {**node, "enum": [node["const"]]} if "const" in node else dict(node)
        out = {key: value for key, value in node.items() if key in _KEPT and value is not None}
        kind = node.get("type")
        values = node.get("enum")
        if isinstance(values, list) and values and all(isinstance(v, str) and v for v in values):
            kind, out["enum"] = "string", node.pop("enum")
        if node.get("format") == "date-time":
            out["format"] = node.pop("format")
        if kind := kind or ("object" if "properties" in node else None):
            out["type"] = kind
        if kind == "array":
            out["items"] = {} if "prefixItems" in node else self.rewrite(node.get("items"), within)
        if kind == "object" and (properties := node.get("properties")):
            out["properties"] = {n: self.rewrite(child, within) for n, child in properties.items()}
            if required := [name for name in node.get("required", ()) if name in properties]:
                out["required"] = required
        return describe_rules(out, {key: node[key] for key in _DESCRIBED if key in node})


def _merge(base: Schema, over: Schema) -> Schema:
    merged = base | over
    if "properties" in base and "properties" in over:
        merged["properties"] = base["properties"] | over["properties"]
    if "allOf" in base and "allOf" in over:
        merged["allOf"] = base["allOf"] + over["allOf"]
    if "required" in base and "required" in over:
        merged["required"] = list(dict.fromkeys(base["required"] + over["required"]))
    return merged


def _without(node: Schema, *keys: str) -> Schema:
    return {key: value for key, value in node.items() if key not in keys}
