"""A few tools in full, and three fixed ones that reach the rest, in front of the gate."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec

from remit.core.calling import call_off_loop
from remit.core.errors import BadArguments, ConfigError, did_you_mean
from remit.core.messages import ToolCall
from remit.core.patterns import matches
from remit.core.protocols import GateMenu
from remit.core.tool import Tool, ToolResult, ToolSpec, to_json
from remit.core.truncate import DEFAULT_LIMIT
from remit.search.budget import estimate_tokens
from remit.search.cards import card, overview
from remit.search.finder import finder_for

# Most tasks need these and few requests name them, so ranking misses them. Most wanted first;
# each pattern lists one tool, however many servers have it.
EVERYDAY = (
    "tool::file_read",
    "tool::shell_exec",
    "tool::file_edit",
    "tool::file_write",
    "tool::file_search",
    "tool::file_list",
    "tool::file_glob",
    "tool::todo_write",
    "tool::web_search",
    "tool::web_fetch",
    "tool::skill_load",
    "mcp::*::read_text_file",
    "mcp::*::read_file",
    "mcp::*::write_file",
)
_FIRST_MATCHES = 5
# The block aims well under the budget: one that is nearly full would save little.
_SHARE_OF_BUDGET = 0.55
_BUDGET_UNDER_A_CAP_ALONE = 4000
_CARDS = 20
_MAX_CARDS = 100


class _Search(msgspec.Struct, forbid_unknown_fields=True):
    query: str
    limit: Annotated[int, msgspec.Meta(ge=1)] = _CARDS


class _Describe(msgspec.Struct, forbid_unknown_fields=True):
    names: Annotated[list[str], msgspec.Meta(min_length=1, max_length=_MAX_CARDS)]


class _Call(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    # Left as written, for the gate to parse.
    arguments: msgspec.Raw = msgspec.Raw(b"{}")


class SearchMenu:
    """It runs no tool itself: every call ends in the gate. Fill it with `choose` or `restore`."""

    def __init__(
        self,
        gate: GateMenu,
        tools: Sequence[Tool],
        budget: int | None,
        max_tools: int | None,
        cache: Path,
    ) -> None:
        self._gate = gate
        self._granted = {spec.name: spec for spec in gate.specs}
        self._tools = [tool for tool in tools if tool.name in self._granted]
        self._finder = finder_for(tuple(self._tools), cache)
        self._room = int(
            _SHARE_OF_BUDGET * (_BUDGET_UNDER_A_CAP_ALONE if budget is None else budget)
        )
        # A granted tool keeps its name; the fixed tools step aside.
        prefix = "tool_"
        while any(prefix + verb in self._granted for verb in ("search", "describe", "call")):
            prefix = f"remit_{prefix}"
        self._fixed = self._search_name, self._describe_name, self._call_name = (
            f"{prefix}search",
            f"{prefix}describe",
            f"{prefix}call",
        )
        self._slots = len(self._tools) if max_tools is None else max_tools - len(self._fixed)
        if self._slots < 0:
            raise ConfigError(
                f"The model takes {max_tools} tools at most, and the profile grants "
                f"{len(self._tools)}. Tool search needs room for {len(self._fixed)}."
            )
        self.specs: Sequence[ToolSpec] = ()

    def restore(self, offered: Sequence[str]) -> bool:
        """List what an earlier run listed. Return false if that run did not search."""
        listed = [name for name in offered if name in self._granted]
        if self._call_name not in offered or len(listed) > self._slots:
            return False
        self._list(listed)
        return True

    async def choose(self, pin: Sequence[str], first_request: str) -> None:
        """List the pinned tools, then everyday tools and the best matches while there is room."""
        listed = [
            tool.name for tool in self._tools if matches(tool.id, pin) or matches(tool.name, pin)
        ][: self._slots]
        everyday = [
            tool
            for pattern in EVERYDAY
            for tool in [tool for tool in self._tools if matches(tool.id, pattern)][:1]
        ]
        best: list[Tool] = []
        if first_request.strip():
            best = await call_off_loop(self._finder.by_words, first_request, _FIRST_MATCHES)
        # Under a model's cap on tools, the everyday ones leave half the places to the matches.
        half = (self._slots - len(listed) + 1) // 2
        candidates = [*everyday[:half], *best, *everyday[half:]]
        self._list(listed)
        room = self._room - sum(map(estimate_tokens, self.specs))
        for tool in candidates:
            cost = estimate_tokens(self._granted[tool.name])
            if tool.name not in listed and cost <= room and len(listed) < self._slots:
                listed.append(tool.name)
                room -= cost
        self._list(listed)

    def _list(self, names: Sequence[str]) -> None:
        """Build the block from the names alone, so that the same names give the same bytes."""
        listed = set(names)
        # At about three characters a token, the overview takes at most a quarter of the room.
        others = overview((t for t in self._tools if t.name not in listed), self._room * 3 // 4)
        text = {"type": "string"}
        self.specs = (
            *(self._granted[name] for name in names),
            ToolSpec(
                self._search_name,
                "Find more tools. Say what you need to do; get one line for each match. "
                f"Search before you say that you cannot do something. Not listed here: {others}",
                _object(["query"], query=text, limit={"type": "integer", "default": _CARDS}),
            ),
            ToolSpec(
                self._describe_name,
                "Get the full descriptions and parameter schemas of tools.",
                _object(["names"], names={"type": "array", "items": text}),
            ),
            ToolSpec(
                self._call_name,
                "Call a tool that is not listed here. Wrong arguments return its schema.",
                _object(
                    ["name"], name=text, arguments={"type": "object", "additionalProperties": True}
                ),
            ),
        )

    def find(self, call: ToolCall) -> Tool | None:
        try:
            call = self._unwrap(call)
        except BadArguments:
            return None
        return None if call.name in self._fixed else self._gate.find(call)

    async def call(self, call: ToolCall) -> ToolResult:
        with suppress(BadArguments):
            call = self._unwrap(call)
        if call.name in self._fixed:
            return await self._gate.answer(call, partial(self._answer, call))
        result = await self._gate.call(call)
        wrong_arguments = result.is_error and result.details == {"error": "arguments"}
        if wrong_arguments and (tool := self._gate.find(call)):
            result.content += ToolResult(self._definition(tool)).content
        return result

    async def _answer(self, call: ToolCall) -> ToolResult:
        if call.name == self._search_name:
            return await self._search(_parse(call, _Search))
        if call.name == self._describe_name:
            return self._describe(_parse(call, _Describe).names)
        _parse(call, _Call)
        raise BadArguments(f"{call.name} cannot call itself")

    def _unwrap(self, call: ToolCall) -> ToolCall:
        if call.name != self._call_name:
            return call
        inner = _parse(call, _Call)
        arguments = bytes(inner.arguments).decode()
        if arguments == "null" or arguments.startswith('"'):
            # Models often write a nested object as JSON text.
            arguments = _parse(ToolCall("", call.name, arguments), str | None) or "{}"
        return ToolCall(call.id, inner.name, arguments, call.extra)

    async def _search(self, request: _Search) -> ToolResult:
        limit = min(request.limit, _MAX_CARDS)
        found: list[Tool] = await call_off_loop(self._finder.search, request.query, limit)
        lines = "\n".join(map(card, found)) or "No tool matches. Try other words."
        return ToolResult(lines, {"tools": [tool.name for tool in found]})

    def _describe(self, names: Sequence[str]) -> ToolResult:
        lines: list[str] = []
        known = 0
        for name in dict.fromkeys(names):
            if sum(map(len, lines)) > DEFAULT_LIMIT:
                lines.append(f"Ask again for the rest, from '{name[:100]}' on.")
                break
            if tool := self._gate.find(ToolCall("", name, "{}")):
                known += 1
                lines.append(self._definition(tool))
            else:
                hint = did_you_mean(name, self._granted)
                lines.append(f"This profile has no tool '{name[:100]}'.{hint}")
        return ToolResult("\n".join(lines), is_error=not known)

    def _definition(self, tool: Tool) -> str:
        return to_json(self._granted.get(tool.name) or tool.spec).decode()


def _object(required: list[str], **properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required}


def _parse(call: ToolCall, shape: Any) -> Any:
    try:
        return msgspec.json.decode(call.arguments or "{}", type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadArguments(str(error).replace("`$.", "`")) from None
