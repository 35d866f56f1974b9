"""Decide whether a run is traced. OpenTelemetry is imported only when it is configured."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from remit.context.session import Session
from remit.core.events import Event, Notice

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_MISSING = 'Tracing needs the `otel` extra: pip install ".[otel]" in a checkout of Remit.'


@contextmanager
def tracing(session: Session) -> Iterator[None]:
    """Turn a session's events into spans. A subagent's arrive among its parent's."""
    try:
        provider = None if session.grant.depth else _provider()
    except ImportError:
        session.emit(Notice(_MISSING))
        provider = None
    if provider is None:
        yield
        return
    from remit.app.spans import Spans

    spans, emit = Spans(provider.get_tracer("remit")), session.emit

    def both(event: Event) -> None:
        spans.record(event)
        emit(event)

    session.emit = both
    try:
        yield
    except BaseException as error:
        spans.end(error)
        raise
    else:
        spans.end()
    finally:
        session.emit = emit


def _provider() -> TracerProvider | None:
    """The program's own provider if it has set one, else one for the configured endpoint."""
    if trace := sys.modules.get("opentelemetry.trace"):
        own: TracerProvider = trace.get_tracer_provider()
        if not isinstance(own, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return own
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if disabled or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    return _exporting() if any(map(os.environ.get, _ENDPOINTS)) else None


@cache
def _exporting() -> TracerProvider:
    """The SDK reads the other `OTEL_*` variables itself, and sends what is left at exit."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "remit"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
