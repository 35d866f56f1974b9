"""Teach a small model to call tools in plain chat messages, and read its calls back.

This needs no tool support in the model's template. A grammar makes every call well formed.
"""

import re
from collections.abc import Sequence
from typing import Any

from remit.core.messages import AssistantMessage, Content, Message, Text, ToolCall, ToolMessage
from remit.core.tool import ToolSpec
from remit.models.offer import encode
from remit.models.schemas import Schema, Unfixable, adapt
from remit.models.wire import EMPTY, arguments_text, new_call_id

OPEN, CLOSE = "<tool_call>", "</tool_call>"
_HOW_TO_CALL = f"""You have these tools. An argument marked ? is optional.
{{tools}}

To use a tool, reply with only this:
{OPEN}[{{{{"name": "tool_name", "arguments": {{{{"argument": "value"}}}}}}}}]{CLOSE}
Use a tool whenever you lack a fact. Do not guess."""
_NEXT = "Use another tool if you need to know more. If not, answer in plain words:"
_LONGEST_REMINDER = 300
_FILE_READERS = ("file_read", "file_search", "file_glob", "file_list")
# Any text that does not begin as a call does.
_TEXT_RULE = r"TEXT: /[^<\s](.|\n)*/"
# Barred from a call, a model writes it in a code block, unless it must begin with a word.
_ANSWER_ONLY = r"start: /\w(.|\n)*/"
# The rest would make the grammar slow to build, or stop it from building.
_GRAMMAR_KEYS = ("type", "enum", "items", "anyOf", "properties", "required")
_CALL = re.compile(r'\s*\[\{"name": "([^"]*)", "arguments": (.*?)(?:\}\]</tool_call>)?\s*\Z', re.S)


class Prompt:
    def __init__(self, system: str, tools: Sequence[ToolSpec], window: int) -> None:
        self.set_aside: dict[str, str] = {}
        self._schemas: dict[str, Schema] = {}
        lines = []
        for spec in tools:
            try:
                # Gemini's subset has no references, so it is easy to write out in a line.
                schema = adapt(spec.parameters, "gemini")
            except Unfixable as error:
                self.set_aside[spec.name] = str(error)
            else:
                self._schemas[spec.name] = schema
                lines.append(_describe(spec, schema))
        self.has_tools = bool(lines)
        how = _HOW_TO_CALL.format(tools="\n".join(lines)) if lines else ""
        self._system = f"{system}\n\n{how}".strip()
        # About a tenth of the window: several results fit, and a CPU reads one in under a minute.
        self._longest_result = window // 3

    def messages(self, history: Sequence[Message]) -> list[dict[str, str]]:
        """A message is always written the same way, so that the engine reuses its prefix."""
        messages = [{"role": "system", "content": self._system}] if self._system else []
        request = ""
        for message in history:
            if isinstance(message, AssistantMessage):
                role, text = "assistant", message.text + "".join(map(_written, message.calls))
            elif isinstance(message, ToolMessage):
                role, text = "user", f"{self._result(message)}\n\n{_NEXT} {request}"
            else:
                role, text = "user", _text(message.content)
                request = text[:_LONGEST_REMINDER]
            # Many templates insist that roles alternate.
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += f"\n\n{text}"
            else:
                messages.append({"role": role, "content": text or EMPTY})
        return messages

    def _result(self, message: ToolMessage) -> str:
        text = _text(message.content)
        if (extra := len(text) - self._longest_result) > 0:
            text = f"{text[: self._longest_result]}\n[{extra} more characters are left out.]"
        return f"{message.name} {'failed' if message.is_error else 'returned'}:\n{text or EMPTY}"

    def grammar(self, history: Sequence[Message]) -> str | None:
        """Allow text, or one call that fits a tool's schema."""
        if not self.has_tools:
            return None
        if _is_repeating(history):
            return _ANSWER_ONLY
        rules = [
            f"tool{number}: {_json(_before_arguments(name))} %json {_json(_for_grammar(schema))}"
            for number, (name, schema) in enumerate(self._schemas.items())
        ]
        choices = " | ".join(f"tool{number}" for number in range(len(rules)))
        call = f'"{OPEN}" ({choices}) "}}]{CLOSE}"'
        if _must_call(self._schemas, history):
            return "\n".join([f"start: {call}", *rules])
        return "\n".join([f"start: TEXT | {call}", _TEXT_RULE, *rules])


class ReplySplitter:
    """A reply is text or a call, and its first character says which."""

    def __init__(self, has_tools: bool) -> None:
        self._has_tools = has_tools
        self._whole = ""

    @property
    def _is_call(self) -> bool:
        return self._has_tools and self._whole.startswith("<")

    @property
    def text(self) -> str:
        return "" if self._is_call else self._whole

    def feed(self, piece: str) -> str:
        """Return the part of `piece` that is for the user."""
        self._whole += piece
        return "" if self._is_call else piece

    def calls(self) -> tuple[ToolCall, ...]:
        found = _CALL.match(self._whole.removeprefix(OPEN)) if self._is_call else None
        return (ToolCall(new_call_id(), found[1], found[2]),) if found else ()


def _json(value: Any) -> str:
    return encode(value).decode()


def _text(content: tuple[Content, ...]) -> str:
    return "\n".join(p.text if isinstance(p, Text) else "[An image was left out.]" for p in content)


def _before_arguments(name: str) -> str:
    return f'[{{"name": {_json(name)}, "arguments": '


def _written(call: ToolCall) -> str:
    return f"{OPEN}{_before_arguments(call.name)}{arguments_text(call)}}}]{CLOSE}"


def _describe(spec: ToolSpec, schema: Schema) -> str:
    """Write a tool as a signature, which takes half the tokens of its JSON."""
    notes = [
        f"\n  {name}: {child['description']}"
        for name, child in schema["properties"].items()
        if child.get("description")
    ]
    return f"- {spec.name}({_fields(schema)}): {spec.description}{''.join(notes)}"


def _fields(schema: Schema) -> str:
    required = schema.get("required", ())
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_type_name(child)}"
        for name, child in schema["properties"].items()
    )


def _type_name(schema: Schema) -> str:
    if "enum" in schema:
        return "|".join(map(_json, schema["enum"]))
    if "anyOf" in schema:
        return "|".join(map(_type_name, schema["anyOf"]))
    if "items" in schema:
        return f"[{_type_name(schema['items'])}]"
    return f"{{{_fields(schema)}}}" if "properties" in schema else str(schema.get("type", "any"))


def _for_grammar(schema: Schema) -> Schema:
    kept = {key: schema[key] for key in _GRAMMAR_KEYS if key in schema}
    if "properties" in kept:
        kept["properties"] = {name: _for_grammar(s) for name, s in kept["properties"].items()}
        kept["additionalProperties"] = False
    if "items" in kept:
        kept["items"] = _for_grammar(kept["items"])
    if "anyOf" in kept:
        kept["anyOf"] = [_for_grammar(choice) for choice in kept["anyOf"]]
    return kept


def _must_call(schemas: dict[str, Schema], history: Sequence[Message]) -> bool:
    """Left free, a small model invents an answer. A forced call is safe if tools only read."""
    has_called = any(isinstance(message, ToolMessage) for message in history)
    only_reads = all(name in _FILE_READERS or name.startswith("chats_") for name in schemas)
    return not has_called and only_reads and "file_search" in schemas


def _is_repeating(history: Sequence[Message]) -> bool:
    """The model made its last call before, for this request, with the same result: it is stuck."""
    calls, seen, repeated = {}, set(), False
    for message in history:
        if isinstance(message, AssistantMessage):
            calls = {call.id: (call.name, call.arguments) for call in message.calls}
        elif isinstance(message, ToolMessage):
            step = (calls.get(message.call_id), message.text)
            repeated = step in seen
            seen.add(step)
        else:
            seen, repeated = set(), False
    return repeated
