"""One agent's events as spans, in OpenTelemetry's GenAI conventions. No text is recorded.

An MCP client's calls come with no run around them.
"""

import time
from collections import defaultdict
from typing import Any

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from remit.core.errors import ModelError
from remit.core.events import (
    ChildEvent,
    Event,
    Result,
    Started,
    ToolFinished,
    ToolStarted,
    TurnFinished,
)
from remit.core.messages import Usage
from remit.models import otel_provider_name


class Spans:
    def __init__(self, tracer: Tracer, parent: Span | None = None) -> None:
        self._tracer = tracer
        self._parent = parent
        self._run: Span | None = None
        self._about: dict[str, str] = {}
        # A model may give several calls one id.
        self._calls: defaultdict[str, list[Span]] = defaultdict(list)
        self._children: dict[str, Spans] = {}
        # No event opens a model call: it starts when the run does, or when the last tool ends.
        self._asked_at = 0

    def record(self, event: Event) -> None:
        if isinstance(event, Started):
            self._run = self._run or self._start_run(event)
            self._asked_at = time.time_ns()
        elif isinstance(event, TurnFinished) and self._run:
            self._model_call(_tokens(event.usage)).end()
            self._asked_at = time.time_ns()
        elif isinstance(event, ToolStarted):
            about = {"gen_ai.tool.name": event.name[:100], "gen_ai.tool.call.id": event.call_id}
            span = self._start("execute_tool", event.name[:100], self._run, about)
            self._calls[event.call_id].append(span)
        elif isinstance(event, ToolFinished):
            self._end_call(event)
        elif isinstance(event, ChildEvent):
            child = self._children.setdefault(event.agent_id, Spans(self._tracer, self._run))
            child.record(event.event)
            if isinstance(event.event, Result):
                self._children.pop(event.agent_id).end()
        elif isinstance(event, Result) and self._run:
            self._run.set_attributes(_tokens(event.receipt.tokens))
            if event.status != "done":
                _fail(self._run, event.status)

    def end(self, error: BaseException | None = None) -> None:
        if isinstance(error, ModelError) and self._run:
            _fail(self._model_call({}), type(error).__name__).end()
        for span in (span for spans in self._calls.values() for span in spans):
            _fail(span, "cancelled").end()
        for child in self._children.values():
            child.end()
        if self._run:
            if isinstance(error, Exception):
                _fail(self._run, type(error).__name__)
            self._run.end()

    def _start_run(self, event: Started) -> Span:
        provider, _, model = event.model.partition(":")
        self._about = {
            "gen_ai.provider.name": otel_provider_name(provider),
            "gen_ai.request.model": model or provider,
            "gen_ai.conversation.id": event.session_id,
        }
        about = self._about | {"gen_ai.agent.name": event.profile}
        return self._start("invoke_agent", event.profile, self._parent, about)

    def _model_call(self, tokens: dict[str, int]) -> Span:
        model, about = self._about["gen_ai.request.model"], {**self._about, **tokens}
        return self._start(
            "chat", model, self._run, about, kind=SpanKind.CLIENT, start_time=self._asked_at
        )

    def _end_call(self, event: ToolFinished) -> None:
        span, *others = self._calls.pop(event.call_id)
        if others:
            self._calls[event.call_id] = others
        if event.refusal:
            span.set_attribute("remit.refusal.rule", event.refusal.rule)
        if event.is_error:
            _fail(span, "refused" if event.refusal else "tool_error")
        span.end()
        self._asked_at = time.time_ns()

    def _start(
        self, operation: str, subject: str, parent: Span | None, about: dict[str, Any], **how: Any
    ) -> Span:
        context = set_span_in_context(parent) if parent else None
        attributes = {"gen_ai.operation.name": operation, **about}
        name = f"{operation} {subject}"
        return self._tracer.start_span(name, context, attributes=attributes, **how)


def _tokens(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cached,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
    }


def _fail(span: Span, kind: str) -> Span:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
    return span
