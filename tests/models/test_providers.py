import asyncio
import gc
import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from remit.core.errors import ConfigError, ModelError
from remit.core.events import discard
from remit.core.model_settings import ModelSettings
from remit.models import default_model, open_model, otel_provider_name
from remit.models.providers import PROVIDERS
from tests.model_server import HANG_UP, SIGNATURE, ModelServer, Raw, Reply, error
from tests.models.support import KEY, READ, SYSTEM, Events, ask, result, sdk_accepts, user


def test_the_default_is_the_variable_then_the_config_then_the_first_key(settings, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", " ")
    assert default_model(settings) is None
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    assert default_model(settings).startswith("gemini:")
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert default_model(settings).startswith("anthropic:")
    configured = replace(settings, model="ollama:a")
    assert default_model(configured) == "ollama:a"
    monkeypatch.setenv("REMIT_MODEL", "ollama:b")
    assert default_model(configured) == "ollama:b"


@pytest.mark.parametrize(
    ("name", "env", "says"),
    [
        ("gpt-5", {}, "provider:name"),
        ("openai:", {}, "provider:name"),
        ("antropic:x", {}, "Did you mean 'anthropic'"),
        ("anthropic:x", {}, "set ANTHROPIC_API_KEY"),
        ("gemini:x", {}, "set GEMINI_API_KEY or GOOGLE_API_KEY"),
        ("deepseek:x", {"DEEPSEEK_API_KEY": ""}, "DEEPSEEK_API_KEY"),
        ("openai:x", {"OPENAI_API_KEY": "“sk-abc”"}, "OPENAI_API_KEY holds a character"),
        ("openai:x", {"OPENAI_BASE_URL": "localhost:8080"}, "OPENAI_BASE_URL must be an http"),
        ("openai:x", {"OPENAI_BASE_URL": "http://h:port"}, "OPENAI_BASE_URL must be an http"),
        (
            "anthropic:x",
            {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_CUSTOM_HEADERS": "no colon"},
            "Each line of ANTHROPIC_CUSTOM_HEADERS",
        ),
        ("ollama:x", {"REMIT_MODEL_TIMEOUT": "long"}, "REMIT_MODEL_TIMEOUT must be a number"),
    ],
)
def test_a_bad_setting_is_named(settings, monkeypatch, name, env, says):
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=says):
        open_model(name, settings)


async def test_openai_speaks_responses_unless_it_has_another_address(settings, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert open_model("openai:x", settings).models[0].wire.url("") == "/responses"
    monkeypatch.delenv("OPENAI_API_KEY")
    with ModelServer(["Hi."]) as server:
        own = replace(settings, base_urls={"openai": f"{server.url}/"})
        await ask(open_model("openai:qwen3:8b", own))
    assert server.paths == ["/v1/chat/completions"]
    assert server.requests[0]["model"] == "qwen3:8b"
    assert "authorization" not in server.headers[0]


async def test_the_query_of_an_address_stays_at_its_end(settings):
    with ModelServer([Raw({"choices": [{"message": {"content": "Hi."}}]})]) as server:
        own = replace(settings, base_urls={"openai": f"{server.url}/?api-version=1"})
        await ask(open_model("openai:x", own))
    assert server.paths == ["/v1/chat/completions?api-version=1"]


async def test_models_share_connections_only_when_they_share_a_key(settings, monkeypatch):
    with ModelServer(["Hi."] * 3) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        clients = []
        for key in ("first", "second", "first"):
            monkeypatch.setenv("OPENAI_API_KEY", key)
            await ask(model := open_model("openai:x", settings))
            assert server.headers[-1]["authorization"] == f"Bearer {key}"
            clients.append(model.models[0].transport._client)
    assert clients[0] is clients[2] is not clients[1]


@pytest.mark.parametrize(
    ("address", "path"),
    [
        ("https://api.openai.com/v1/", "/responses"),
        ("https://eu.api.openai.com/v1", "/responses"),
        ("https://acme.openai.azure.com/openai/v1", "/responses"),
        ("https://acme.openai.azure.com/openai/deployments/x", "/chat/completions"),
        ("https://api.openai.com.example/v1", "/chat/completions"),
    ],
)
def test_openais_own_addresses_get_responses(settings, monkeypatch, address, path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", address)
    assert open_model("openai:x", settings).models[0].wire.url("") == path


async def test_a_proxy_gets_responses_once_the_model_asks_for_them(serve):
    refusal = error(400, "Function tools are not supported here. Use /v1/responses.")
    server, model = serve("openai", [refusal, "a", "b"])
    earlier = model.chat("", [READ])
    assert (await ask(model)).text == "a"
    await earlier.reply([user("Hi")], discard)
    assert server.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert sdk_accepts("openai-responses", server.requests[2])


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses"])
async def test_newer_openai_models_get_a_cache_breakpoint_after_the_prompt(serve, provider):
    refusal = error(400, "Unknown parameter: 'prompt_cache_breakpoint'.")
    server, model = serve(provider, [refusal, "a"], "gpt-6.2-sol")
    await ask(model)
    marked = server.requests[0]
    assert "instructions" not in marked and sdk_accepts(provider, marked)
    (part,) = (marked.get("input") or marked["messages"])[0]["content"]
    assert (part["text"], part["prompt_cache_breakpoint"]) == (SYSTEM, {"mode": "explicit"})
    assert b"breakpoint" not in server.bodies[1] and SYSTEM.encode() in server.bodies[1]
    server, older = serve(provider, ["a"], "gpt-5.5")
    await ask(older)
    assert b"breakpoint" not in server.bodies[0]


async def test_anthropics_token_and_custom_headers_are_sent_and_hidden(settings, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    assert default_model(settings) == "anthropic:claude-sonnet-5-6"
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a:b\r\n\nX-Gate: Bearer gate-secret")
    with ModelServer([error(401, f"Bad {KEY} gate-secret")]) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.origin)
        with pytest.raises(ModelError, match=r"Bad \[key\] \[key\] \(check ANTHROPIC_AUTH_TOKEN"):
            await ask(open_model("anthropic:x", settings))
    sent = server.headers[0]
    assert (sent["authorization"], sent["x-team"]) == (f"Bearer {KEY}", "a:b")
    assert "x-api-key" not in sent


@pytest.mark.parametrize(
    ("name", "limit"), [("claude-sonnet-5-6", 128_000), ("claude-haiku-4-5", 64_000)]
)
async def test_claude_gets_its_whole_output_limit(serve, name, limit):
    server, model = serve("anthropic", ["a"], name)
    await ask(model)
    assert server.requests[0]["max_tokens"] == limit


async def test_a_refused_output_limit_is_lowered_to_the_one_named(serve):
    refusal = "max_tokens: 64000 > 8192, which is the maximum allowed for claude-3-5-20241022"
    server, model = serve("anthropic", [error(400, refusal), "a", "b"])
    await ask(model, events := Events())
    await ask(model)
    assert [request["max_tokens"] for request in server.requests] == [64_000, 8192, 8192]
    assert events.notices == []


def test_provider_names_are_opentelemetrys():
    from any_llm import AnyLLM
    from opentelemetry.semconv._incubating.attributes.gen_ai_attributes import (
        GenAiProviderNameValues,
    )

    ours = {*PROVIDERS, *AnyLLM.get_supported_providers()}
    standard = {each.value for each in GenAiProviderNameValues}
    given = set(map(otel_provider_name, ours))
    assert given - ours <= standard
    assert standard - given == {"gcp.gen_ai"}
    assert otel_provider_name("openai-chat") == "openai"


async def test_claude_through_any_llm_gets_cache_markers_and_an_output_limit(settings, monkeypatch):
    monkeypatch.setenv("AZURE_ANTHROPIC_API_KEY", KEY)
    thought = Reply("Looking.", [("file_read", {"path": "a"})], reasoning="Hm.")
    with ModelServer([thought, "Ok."]) as server:
        own = replace(settings, base_urls={"azureanthropic": server.origin})
        model = open_model("azureanthropic:claude-sonnet-5-6", own, ModelSettings(effort="high"))
        reply = await ask(model)
        history = [user("Hi"), reply, result(reply.calls[0])]
        await model.chat(SYSTEM, [READ]).reply(history, discard)
    assert (reply.text, reply.usage.input, reply.usage.cached) == ("Looking.", 100, 40)
    assert json.loads(reply.calls[0].arguments) == {"path": "a"}
    sent = server.requests[1]
    assert sent["cache_control"] == sent["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert (sent["max_tokens"], sent["output_config"]) == (128_000, {"effort": "high"})
    assert sent["messages"][1]["content"][0]["signature"] == SIGNATURE


async def after_collecting(model):
    """Ask, and let whatever an earlier loop left open try to close on this one."""
    reply = await ask(model)
    gc.collect()
    await asyncio.sleep(0.01)
    return reply


def test_other_providers_go_through_any_llm(settings, monkeypatch, caplog):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    steps = [Reply("Looking.", [("file_read", {"path": "a"})]), "Again.", error(401, f"Bad {KEY}")]
    with ModelServer(steps) as server:
        model = open_model("deepseek:chat", replace(settings, base_urls={"deepseek": server.url}))
        reply = asyncio.run(ask(model))
        assert (reply.text, reply.usage.input) == ("Looking.", 100)
        assert json.loads(reply.calls[0].arguments) == {"path": "a"}
        assert asyncio.run(after_collecting(model)).text == "Again."
        with pytest.raises(ModelError, match=r"HTTP 401.*Bad \[key\]"):
            asyncio.run(ask(model))
    assert server.requests[0]["tools"][0]["function"]["name"] == "file_read"
    assert "Event loop is closed" not in caplog.text


async def test_reasoning_goes_back_through_any_llm(settings, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    with ModelServer([Reply(calls=[("file_read", {})], reasoning="Hm, a file."), "Ok."]) as server:
        model = open_model("deepseek:chat", replace(settings, base_urls={"deepseek": server.url}))
        reply = await ask(model)
        await model.chat("", [READ]).reply([user("Hi"), reply, result(reply.calls[0])], discard)
    assert server.requests[1]["messages"][1]["reasoning_content"] == "Hm, a file."


@pytest.mark.parametrize(
    "answer",
    [
        HANG_UP,
        Raw([b"data: {not json\n\n"]),
        Raw(b"data:", 200, {"content-length": 99, "connection": "close"}),
    ],
)
async def test_a_broken_reply_through_any_llm_is_tried_again(settings, monkeypatch, answer):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    with ModelServer([answer, "Whole."]) as server:
        model = open_model("deepseek:chat", replace(settings, base_urls={"deepseek": server.url}))
        assert (await ask(model)).text == "Whole."


def test_importing_the_package_loads_no_adapter():
    code = "import sys, remit.models; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "remit.models" in loaded
    assert not {"pyreqwest", "huggingface_hub", "any_llm", "remit.models.wire"} & set(loaded)
