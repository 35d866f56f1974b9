"""Decide whether a run is traced. OpenTelemetry is imported only when it is configured."""

import os
import sys
from functools import cache
from typing import TYPE_CHECKING

from remit.core.events import Event, Result
from remit.engine.session import Session

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_MISSING = 'Tracing needs the `otel` extra: pip install ".[otel]" in a checkout of Remit.'


def trace(session: Session) -> None:
    """Turn a session's events into spans. A subagent's arrive among its parent's."""
    try:
        provider = None if session.grant.depth else _provider()
    except ImportError:
        session.warnings.append(_MISSING)
        return
    if provider is None:
        return
    from remit.app.spans import Spans

    tracer = provider.get_tracer("remit")
    spans = Spans(tracer)

    def record(event: Event) -> None:
        nonlocal spans
        spans.record(event)
        if isinstance(event, Result):
            spans.end(session.run.error)
            spans = Spans(tracer)

    session.recorders.append(record)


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
