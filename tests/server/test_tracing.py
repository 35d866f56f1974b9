"""Spans, as a collector on loopback receives them."""

import json
import subprocess
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.model_server import ModelServer, error
from tests.site import Site

QUIET = """
import sys
from remit import Agent
from remit.testing import ScriptedModel

Agent("explorer", ScriptedModel(["Done."])).run_sync("Go.")
assert "opentelemetry" not in sys.modules

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
with trace.get_tracer("shop").start_as_current_span("checkout"):
    Agent("explorer", ScriptedModel(["Done."])).run_sync("Go.")
chat, run, checkout = exporter.get_finished_spans()
assert (chat.parent, run.parent) == (run.context, checkout.context)
"""


def traced(cli, steps, *arguments, input=None):
    with Site() as collector, ModelServer(steps) as model:
        collector.page("/v1/traces", b"", "application/x-protobuf")
        env = model.env | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        cli(*arguments, input=input, env=env)
    assert not any(b"dummy-secret" in request.body for request in collector.requests)
    sent = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    scopes = [scope for each in sent for of in each.resource_spans for scope in of.scope_spans]
    return [span for scope in scopes for span in scope.spans]


def attributes(span):
    return {each.key: each.value.string_value or each.value.int_value for each in span.attributes}


def test_a_run_its_calls_and_its_subagents_make_one_trace(cli):
    def step(request):
        messages = request["messages"]
        if messages[1]["content"] == "Look." or messages[-1]["role"] == "tool":
            return "dummy-secret"
        spawn = ("agent_spawn", {"agent_id": "explorer", "prompt": "Look."})
        return [spawn, ("agent_wait", {"agent_id": "explorer"}), ("launch", {"a": "dummy-secret"})]

    spans = traced(cli, [step] * 3, "dummy-secret")
    names = {span.span_id: span.name for span in spans}
    assert sorted((names.get(span.parent_span_id, ""), span.name) for span in spans) == [
        ("", "invoke_agent default"),
        ("invoke_agent default", "chat scripted"),
        ("invoke_agent default", "chat scripted"),
        ("invoke_agent default", "execute_tool agent_spawn"),
        ("invoke_agent default", "execute_tool agent_wait"),
        ("invoke_agent default", "execute_tool launch"),
        ("invoke_agent default", "invoke_agent explorer"),
        ("invoke_agent explorer", "chat scripted"),
    ]
    found = {span.name: attributes(span) for span in spans}
    assert found["chat scripted"]["gen_ai.provider.name"] == "openai"
    assert found["chat scripted"]["gen_ai.usage.input_tokens"] == 100
    assert found["execute_tool launch"]["error.type"] == "refused"


def test_a_failed_model_call_is_marked(cli):
    spans = traced(cli, [error(400, "dummy-secret")], "-p", "explorer", "Go.")
    assert [attributes(span)["error.type"] for span in spans] == ["ModelError"] * 2


def test_each_call_from_an_mcp_client_has_a_span(cli):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    requests = [("initialize", hello | {"clientInfo": {"name": "test", "version": "1"}})]
    requests += [
        ("tools/call", {"name": name, "arguments": {"pattern": "dummy-secret"}})
        for name in ("file_glob", "launch")
    ]
    lines = [
        json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        for number, (method, params) in enumerate(requests)
    ]
    spans = traced(cli, [], "mcp", "-p", "explorer", input="\n".join(lines))
    found = {span.name: attributes(span).get("error.type") for span in spans}
    assert found == {"execute_tool file_glob": None, "execute_tool launch": "refused"}


def test_it_is_off_until_a_program_sets_a_provider(workspace):
    done = subprocess.run([sys.executable, "-c", QUIET], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
