"""Values that the model tests share, and the official SDKs' request types as an oracle."""

import collections.abc
import functools
import types
import typing

import typing_extensions

from remit.core.events import Notice, TextDelta
from remit.core.messages import Text, ToolMessage, UserMessage
from remit.core.tool import ToolSpec

FORMATS = ["openai-chat", "openai-responses", "anthropic"]
SYSTEM = "Be brief."
KEY = "sk-very-secret-0123456789"
PATH_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
READ = ToolSpec("file_read", "Read a file.", PATH_SCHEMA)


def user(text):
    return UserMessage((Text(text),))


def result(call, *content, **fields):
    return ToolMessage(call.id, call.name, content or (Text("ok"),), **fields)


class Events(list):
    def __call__(self, event):
        self.append(event)

    def texts(self, kind=TextDelta):
        return [event.text for event in self if isinstance(event, kind)]

    @property
    def notices(self):
        return self.texts(Notice)


async def ask(model, events=None, tools=(READ,)):
    emit = Events() if events is None else events
    return await model.chat(SYSTEM, tools).reply([user("Hi")], emit)


def sdk_accepts(provider, request):
    """Whether a request fits the SDK's type. Unlike Pydantic, this refuses unknown fields."""
    if provider == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as params
    elif provider == "openai-responses":
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as params,
        )
    else:
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as params,
        )
    return _fits(request, params)


@functools.cache
def _fields(typed_dict):
    return typing_extensions.get_type_hints(typed_dict, include_extras=True)


def _fits(value, hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Required, typing.Annotated):
        return _fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, choice) for choice in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(hint):
        fields = _fields(hint)
        required = {key for key, h in fields.items() if typing.get_origin(h) is typing.Required}
        return (
            isinstance(value, dict)
            and required <= value.keys() <= fields.keys()
            and all(_fits(item, fields[key]) for key, item in value.items())
        )
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict)
    return isinstance(hint, type) and isinstance(value, hint)
