"""Teach a small model to call tools in plain chat messages, and read its calls back.

This needs no tool support in the model's template. A grammar makes every call well formed.
"""

from collections.abc import Sequence
from typing import Any

from remit.core.messages import AssistantMessage, Content, Message, Text, ToolCall, ToolMessage
from remit.core.tool import ToolSpec
from remit.models.local_format import PLAIN, CallFormat, read_call
from remit.models.offer import encode
from remit.models.schemas import Schema, Unfixable, adapt
from remit.models.wire import EMPTY, arguments_text, new_call_id

_NEXT = "Use another tool if you need to know more. If not, answer in plain words:"
_RETRY = "That gave nothing. Try another call, with a single word if you search, to answer:"
_MOST_REQUIRED_CALLS = 3
_LONGEST_REMINDER = 300
# A small model fills these tools' optional arguments with guesses, which hide the matches.
_SEARCHES = ("file_search", "file_glob")
_FILE_READERS = (*_SEARCHES, "file_read", "file_list")
_HOW_TO_SEARCH = "A search matches exact text, so search for a single word, never a phrase."
# Any text that does not begin as a call does.
_TEXT_RULE = r"TEXT: /[^<\s](.|\n)*/"
# Barred from a call, a model writes it in a code block, unless it must begin with a word.
_ANSWER_ONLY = r"start: /\w(.|\n)*/"
# The rest would make the grammar slow to build, or stop it from building.
_GRAMMAR_KEYS = ("type", "enum", "items", "anyOf", "properties", "required")


class Prompt:
    def __init__(
        self, system: str, tools: Sequence[ToolSpec], window: int, call_format: CallFormat = PLAIN
    ) -> None:
        self._format = call_format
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
                if spec.name in _SEARCHES:
                    schema = _required_only(schema)
                self._schemas[spec.name] = schema
                lines.append(_describe(spec, schema))
        self.has_tools = bool(lines)
        self._only_reads = "file_search" in self._schemas and all(
            name in _FILE_READERS or name.startswith("chats_") for name in self._schemas
        )
        how = call_format.instructions.replace("TOOLS", "\n".join(lines)) if lines else ""
        hint = _HOW_TO_SEARCH if "file_search" in self._schemas else ""
        self._system = f"{system}\n\n{how}\n{hint}".strip()
        # About a tenth of the window: several results fit, and a CPU reads one in under a minute.
        self._longest_result = window // 3

    def messages(self, history: Sequence[Message]) -> list[dict[str, str]]:
        """A message is always written the same way, so that the engine reuses its prefix."""
        messages = [{"role": "system", "content": self._system}] if self._system else []
        request = ""
        for message in history:
            if isinstance(message, AssistantMessage):
                calls = (self._format.write(c.name, arguments_text(c)) for c in message.calls)
                role, text = "assistant", message.text + "".join(calls)
            elif isinstance(message, ToolMessage):
                cue = _RETRY if self._only_reads and _is_fruitless(message) else _NEXT
                role, text = "user", f"{self._result(message)}\n\n{cue} {request}"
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
        results = [message for message in history if isinstance(message, ToolMessage)]
        # Until it has found something, a small model invents paths and answers. Requiring a call
        # is safe only if no tool can change anything.
        has_nothing = len(results) < _MOST_REQUIRED_CALLS and all(map(_is_fruitless, results))
        must_call = self._only_reads and has_nothing
        names = ["file_search"] if must_call and not results else list(self._schemas)
        head, (opening, closing) = self._format.head, self._format.tags
        rules = [
            f"tool{number}: {_json(head(name))} %json {_json(_for_grammar(self._schemas[name]))}"
            for number, name in enumerate(names)
        ]
        choices = " | ".join(f"tool{number}" for number in range(len(rules)))
        call = f"{opening} ({choices}) {_json('}' + self._format.after)} {closing}"
        start = [f"start: {call}"] if must_call else [f"start: TEXT | {call}", _TEXT_RULE]
        return "\n".join([*start, *rules])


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
        found = read_call(self._whole) if self._is_call else None
        return (ToolCall(new_call_id(), *found),) if found else ()


def _json(value: Any) -> str:
    return encode(value).decode()


def _text(content: tuple[Content, ...]) -> str:
    return "\n".join(p.text if isinstance(p, Text) else "[An image was left out.]" for p in content)


def _required_only(schema: Schema) -> Schema:
    required = schema.get("required", ())
    kept = {name: child for name, child in schema["properties"].items() if name in required}
    return {**schema, "properties": kept}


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


def _is_fruitless(message: ToolMessage) -> bool:
    """The reading tools report an empty result as a remark, such as `[No matches.]`."""
    return message.is_error or message.text.startswith("[No ")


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
