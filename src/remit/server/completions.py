"""OpenAI's Chat Completions, where the model is a profile. Each request is a new session."""

import re
import time
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from msgspec.structs import replace
from starlette.requests import Request

from remit.core.errors import Stopped
from remit.core.events import Result, TextDelta, TurnFinished
from remit.core.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Text,
    UserMessage,
    text_of,
)
from remit.core.tool import to_json
from remit.server.access import User
from remit.server.errors import HttpError, failure
from remit.server.resends import placed
from remit.server.routing import USER, Endpoint
from remit.server.run import HostedRun
from remit.server.runner import Runner, RunRequest, new_session_id
from remit.server.shapes import Attachment, CompletionMessage, CompletionRequest
from remit.server.streaming import HEARTBEAT, EventStream, attended, frame

Json = dict[str, Any]
_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,")


class Completions:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._served = runner.app.served
        self._since = int(time.time())

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("POST", "/v1/chat/completions", self.complete, Json, CompletionRequest),
            Endpoint("GET", "/v1/models", self.list_models, Json),
            Endpoint("GET", "/v1/models/{name}", self.get_model, Json),
        ]

    async def list_models(self, request: Request) -> Json:
        """List the profiles that this token may use, as models."""
        usable = (o for o in self._served.usable(request[USER]) if not isinstance(o.found, str))
        return {"object": "list", "data": [self._model(offer.name) for offer in usable]}

    async def get_model(self, request: Request, name: str) -> Json:
        """Describe one profile as a model."""
        return self._model(self._served.choose(request[USER], name).name)

    def _model(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": self._since, "owned_by": "remit"}

    async def complete(self, request: Request, body: CompletionRequest) -> Json | EventStream:
        """Answer as Chat Completions does; with `stream`, in its server-sent chunks."""
        wanted = await placed(self._runner, request, _run_request(request[USER], body))
        run = self._runner.start(wanted, listening=bool(body.stream))
        head = {
            "id": f"chatcmpl-{run.session_id}",
            "created": int(time.time()),
            "model": body.model,
        }
        if body.stream:
            with_usage = bool(body.stream_options and body.stream_options.include_usage)
            return EventStream(run, _chunks(run, head, with_usage))
        with attended(run, request.receive):
            result = await _finished(run)
        message = {"role": "assistant", "content": result.text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _why(result)}
        return head | {"object": "chat.completion", "choices": [choice], "usage": _usage(result)}


def _why(result: Result) -> str:
    return "stop" if result.stop == "answer" else "length"


async def _finished(run: HostedRun) -> Result:
    try:
        result = await run.outcome()
    except Stopped as stopped:
        # To these clients, a budget is one more limit on length.
        assert stopped.result
        return replace(stopped.result, text=str(stopped))
    if result.status == "cancelled":
        error = HttpError(409, "The run was cancelled.")
        error.result = result
        raise error
    return result


async def _chunks(run: HostedRun, head: Json, with_usage: bool) -> AsyncIterator[bytes]:
    head = head | {"object": "chat.completion.chunk"}

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return frame(to_json(head | {"choices": [choice]}))

    yield chunk({"role": "assistant", "content": ""})
    # What the model says before a tool call, and after it, are separate paragraphs.
    spoke, gap = False, ""
    async for batch in run.batches():
        text = ""
        for event in batch:
            if isinstance(event, TextDelta):
                text, spoke, gap = text + gap + event.text, True, ""
            elif isinstance(event, TurnFinished) and spoke:
                gap = "\n\n"
        yield chunk({"content": text}) if text else HEARTBEAT
    try:
        result = await _finished(run)
    except Exception as error:
        yield frame(to_json(failure(error)))
        return
    if result.status == "failed":
        yield chunk({"content": gap + result.text})
    usage = frame(to_json(head | {"choices": [], "usage": _usage(result)})) if with_usage else b""
    yield chunk({}, _why(result)) + usage + frame(b"[DONE]")


def _usage(result: Result) -> Json:
    tokens = result.receipt.tokens
    return {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.total,
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
    }


def _run_request(user: User, body: CompletionRequest) -> RunRequest:
    if body.tools:
        raise HttpError(400, "The profile has its own tools, so a request cannot bring `tools`.")
    if (body.response_format or {}).get("type", "text") != "text":
        raise HttpError(400, "The only `response_format` is text.")
    instructions: list[str] = []
    messages: list[Message] = []
    for message in body.messages:
        content = _content(message)
        if message.role in ("system", "developer"):
            instructions.append(text_of(content))
        elif message.role == "user" and content:
            messages.append(UserMessage(content))
        elif message.role == "assistant" and (text := text_of(content)):
            messages.append(AssistantMessage(text))
    if not messages or not isinstance(last := messages.pop(), UserMessage):
        raise HttpError(400, "The last message must be the user's, and not empty.")
    return RunRequest(
        front="v1",
        user=user,
        message=last.text,
        images=[part for part in last.content if isinstance(part, Image)],
        profile=body.model,
        session_id=new_session_id(),
        earlier=messages,
        instructions="\n\n".join(instructions),
    )


def _content(message: CompletionMessage) -> tuple[Content, ...]:
    given = message.content or []
    parts = [Text(given)] if isinstance(given, str) else map(_part, given)
    return tuple(part for part in parts if isinstance(part, Image) or part.text.strip())


def _part(part: Json) -> Content:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return Text(text)
        # The host fetches no address on a client's word.
        case {"type": "image_url", "image_url": {"url": str(url)}} if found := _DATA_URL.match(url):
            try:
                fields = {"data": url[found.end() :], "media_type": found[1]}
                image = msgspec.convert(fields, Attachment)
            except msgspec.ValidationError as error:
                raise HttpError(400, f"An image is not valid: {error}") from None
            return Image(image.data, image.media_type)
    raise HttpError(400, "A message's parts must be text, or images as base64 `data:` addresses.")
