"""OpenAI's Chat Completions, as OpenAI, Gemini, OpenRouter, Ollama and most servers speak it."""

from collections.abc import Sequence

import msgspec

from remit.core.events import Emit
from remit.core.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Text,
    ToolMessage,
    text_of,
)
from remit.core.model_settings import ModelSettings
from remit.core.tool import ToolSpec
from remit.models.formats.completions_reader import FORMAT, CompletionsReader
from remit.models.reader import Reader
from remit.models.schemas import Schema
from remit.models.wire import (
    EMPTY,
    Json,
    Wire,
    arguments_text,
    data_url,
    legal_name,
    openai_output_format,
    own_reasoning,
)

# Gemini refuses a call that it has not signed, unless the call carries this.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Completions(Wire):
    def __init__(self, provider: str, model: str, settings: ModelSettings) -> None:
        super().__init__(provider, model, settings)
        self.dialect = "openai"
        if provider == "gemini" or "gemini" in model:
            self.dialect = "gemini"
        elif "claude" in model:
            self.dialect = "anthropic"

    def url(self, base: str) -> str:
        return f"{base}/chat/completions"

    def options(self, system: str, output_schema: Schema | None) -> Json:
        options, effort = self.common_options(), self.settings.effort
        if "stream" in options:
            options |= self.optional("stream_options", stream_options={"include_usage": True})
        if self.provider == "openrouter":
            options |= self.optional("effort", reasoning=effort and {"effort": effort})
            if self.dialect == "anthropic":
                options |= self.optional("cache", cache_control={"type": "ephemeral"})
        else:
            options |= self.optional("effort", reasoning_effort=effort)
        if self.max_output:
            # OpenAI refuses the old name, and some other servers ignore the new one. A server
            # that refuses the name that it is sent gets the other.
            new_name = self.is_openai_model != ("max_tokens" in self.refused)
            options["max_completion_tokens" if new_name else "max_tokens"] = self.max_output
        if output_schema:
            output_format = openai_output_format(output_schema)
            options["response_format"] = {"type": "json_schema", "json_schema": output_format}
        return options

    def opening(self, system: str) -> list[Json]:
        marker = self.cache_breakpoint()
        content = [{"type": "text", "text": system, **marker}] if marker else system
        return [{"role": "system", "content": content}] if system else []

    def tool(self, spec: ToolSpec) -> Json:
        function = msgspec.structs.asdict(spec)
        if self.dialect == "gemini" and not spec.parameters["properties"]:
            # Gemini refuses an object with no properties.
            del function["parameters"]
        return {"type": "function", "function": function}

    def items(self, messages: Sequence[Message]) -> list[Json]:
        items: list[Json] = []
        # A tool message holds only text, so images follow the last result as a user's message.
        images: list[Content] = []
        for message in messages:
            if isinstance(message, ToolMessage):
                shown = [part for part in message.content if isinstance(part, Image)]
                if shown:
                    images += [Text(f"The image from {message.name}:"), *shown]
                text = message.text or ("(see the image)" if shown else EMPTY)
                items.append({"role": "tool", "tool_call_id": message.call_id, "content": text})
                continue
            if images:
                items.append(_user(images))
                images = []
            if isinstance(message, AssistantMessage):
                items.append(_assistant(message, self.provider == "gemini"))
            else:
                items.append(_user(message.content))
        return [*items, _user(images)] if images else items

    def reader(self, emit: Emit) -> Reader:
        return CompletionsReader(emit)


def _user(content: Sequence[Content]) -> Json:
    if all(isinstance(part, Text) for part in content):
        return {"role": "user", "content": text_of(tuple(content)) or EMPTY}
    parts = [
        {"type": "text", "text": part.text or EMPTY}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in content
    ]
    return {"role": "user", "content": parts}


def _assistant(message: AssistantMessage, signs_calls: bool) -> Json:
    item: Json = {
        "role": "assistant",
        "content": message.text or (None if message.calls else EMPTY),
    }
    for fields in own_reasoning(message, FORMAT):
        item |= fields
    if message.calls:
        item["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": legal_name(call.name), "arguments": arguments_text(call)},
                **(call.extra or {}),
            }
            for call in message.calls
        ]
        if signs_calls:
            item["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
    return item
