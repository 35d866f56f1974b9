"""Remit's tools, results and questions, in MCP's shapes."""

import base64
from typing import Any

import msgspec

from remit.core.events import Approval, Question
from remit.core.messages import Content, Text, ToolCall
from remit.core.protocols import Answer, Menu
from remit.core.tool import Tool, ToolResult, to_json
from remit.core.truncate import truncate
from remit.mcp_client.repair import repair_schema
from remit.mcp_client.results import ServerResult

# The protocol version that each later kind of block came with. These dates sort as text.
_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
_ANY_STRUCTURE_SINCE = "2026-07-28"
_PREVIEW_LIMIT = 20_000


def listing(menu: Menu) -> list[dict[str, Any]]:
    tools = []
    for spec in menu.specs:
        schema = repair_schema(spec.parameters)
        entry = {"name": spec.name, "description": spec.description, "inputSchema": schema}
        tool = menu.find(ToolCall("", spec.name, "{}"))
        # Clients skip their own questions on this hint, so only a pure reader gets it.
        if tool and _only_reads(tool):
            entry["annotations"] = {"readOnlyHint": True, "openWorldHint": False}
        tools.append(entry)
    return tools


def _only_reads(tool: Tool) -> bool:
    """An argument such as `save_to` can add effects, so ask what a call with every one needs."""
    if tool.effects != {"read"}:
        return False
    if tool.needs is None:
        return True
    try:
        needs = tool.needs(dict.fromkeys(tool.parameters.get("properties", ()), "any"))
    except Exception:
        return False
    return needs.effects <= {"read"} and not (needs.writes or needs.urls or needs.command)


def call_result(result: ToolResult, version: str) -> dict[str, Any]:
    originals = result.originals if isinstance(result, ServerResult) else {}
    blocks = []
    for place, part in enumerate(result.content):
        # The server's own block is sent only if its part was neither cut nor rewritten.
        received, block = originals.get(place, (None, {}))
        kept = part == received and version >= _SINCE.get(block["type"], "")
        blocks.append(block if kept else _block(part))
    answer = {"content": blocks, "isError": result.is_error, "resultType": "complete"}
    structured = _structured(result)
    if isinstance(structured, dict) or (structured is not None and version >= _ANY_STRUCTURE_SINCE):
        answer["structuredContent"] = structured
        if isinstance(result, ServerResult) and result.repeats_details:
            blocks.pop()
    if result.refusal:
        answer["_meta"] = {"remit/refusal": msgspec.to_builtins(result.refusal)}
    return answer


def _block(part: Content) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    data = base64.b64encode(part.data).decode()
    return {"type": "image", "data": data, "mimeType": part.media_type}


def _structured(result: ToolResult) -> Any:
    """Clients show this to their models, so `details` goes out only where the model has it too."""
    if isinstance(result, ServerResult):
        return result.details if result.untouched else None
    if isinstance(result.details, dict) and result.text.startswith("{"):
        encoded = to_json(result.details)
        if encoded == result.text.encode():
            return msgspec.json.decode(encoded)
    return None


def form(request: Approval | Question) -> dict[str, Any]:
    """Return the parameters of the elicitation that puts a request to the user."""
    asker = f"Subagent {request.agent}" if request.agent else "The agent"
    if isinstance(request, Question):
        options = "".join(f"\n- {option}" for option in request.options)
        message = f"{asker} asks: {request.text}{options}"
        schema: dict[str, Any] = {
            "properties": {"answer": {"type": "string"}},
            "required": ["answer"],
        }
    else:
        preview = request.preview or to_json(request.arguments).decode()
        message = (
            f"{asker} wants to call {request.tool}: {request.reason} "
            f"(rule `{request.rule}`, {request.source}).\n\n"
            + truncate(preview, _PREVIEW_LIMIT, "Decline if you need to see all of it.")
        )
        remember = {"type": "boolean", "title": "Allow for this session", "default": False}
        schema = {"properties": {"remember": remember}}
    schema = {"type": "object", **schema}
    return {"mode": "form", "message": _visible(message), "requestedSchema": schema}


def _visible(text: str) -> str:
    """Control characters could hide part of a command from the person who approves it."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def approval_in(reply: dict[str, Any]) -> Answer:
    if reply.get("action") != "accept":
        return False
    return "session" if (reply.get("content") or {}).get("remember") is True else True


def answer_in(reply: dict[str, Any]) -> str | None:
    answer = (reply.get("content") or {}).get("answer")
    return answer if reply.get("action") == "accept" and isinstance(answer, str) else None
