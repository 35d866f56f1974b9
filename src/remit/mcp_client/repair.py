"""Give a tool's definition the outline that MCP clients insist on."""

from typing import Any


def repair_tool(tool: Any) -> dict[str, Any] | None:
    """Keep what Remit uses of a listed tool. One that cannot be called is dropped."""
    if not isinstance(tool, dict) or not isinstance(name := tool.get("name"), str) or not name:
        return None
    if _object(tool.get("execution")).get("taskSupport") == "required":
        return None
    hints = _object(tool.get("annotations"))
    words = [tool.get("description"), tool.get("title"), hints.get("title")]
    return {
        "name": name,
        "description": next((text for text in words if text and isinstance(text, str)), name),
        "inputSchema": repair_schema(tool.get("inputSchema")),
        # A hint that is not a boolean is not believed.
        "annotations": {
            hint: hints[hint]
            for hint in ("readOnlyHint", "openWorldHint")
            if isinstance(hints.get(hint), bool)
        },
    }


def repair_schema(schema: Any) -> dict[str, Any]:
    """Return an object schema. A valid one still accepts the same arguments."""
    fixed = {**_object(schema), "type": "object"}
    if "properties" in fixed:
        fixed["properties"] = {
            name: {"not": {}} if inner is False else _object(inner)
            for name, inner in _object(fixed["properties"]).items()
        }
    required = fixed.get("required", [])
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        del fixed["required"]
    if not isinstance(fixed.get("$schema", ""), str):
        del fixed["$schema"]
    return fixed


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
