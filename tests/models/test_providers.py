import asyncio
import gc
import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from remit.core.errors import ConfigError, ModelError
from remit.core.events import discard
from remit.models import default_model, open_model
from tests.model_server import HANG_UP, ModelServer, Raw, Reply, error
from tests.models.support import KEY, READ, ask, result, user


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
    assert open_model("openai:x", settings).model.wire.url("") == "/responses"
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
            clients.append(model.model.transport._client)
    assert clients[0] is clients[2] is not clients[1]


def test_the_window_is_guessed_unless_it_is_set(settings, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "32000")
    assert open_model("openrouter:anthropic/claude-x", settings).context_window == 200_000
    assert open_model("ollama:x", settings).context_window == 32_000
    assert open_model("ollama:x", replace(settings, context_window=999)).context_window == 999
    assert open_model("openrouter:anthropic/claude-sonnet-5", settings).context_window == 1_000_000
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "0")
    assert open_model("ollama:x", settings).context_window == 4096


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
