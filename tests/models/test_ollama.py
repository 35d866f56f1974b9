import pytest
from msgspec.structs import replace

from remit import Agent, Profile, tool
from remit.models import open_model
from tests.model_server import Raw
from tests.models.support import ask

TRAINED = {"model_info": {"qwen3.context_length": 262_144}}


def act_as_ollama(server, window=None, shown=TRAINED):
    running = [{"name": "other:latest", "context_length": 2048}]

    def load():
        if window:
            running.append({"name": "qwen3:latest", "context_length": window})
        return Raw({"done": True, "done_reason": "load"})

    server.routes["/api/generate"] = load
    server.routes["/api/ps"] = lambda: Raw({"models": running})
    server.routes["/api/show"] = Raw(shown)


async def test_the_window_is_the_one_that_the_server_loads_the_model_with(serve, monkeypatch):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "999")
    server, model = serve("ollama", ["Hi."], "qwen3")
    act_as_ollama(server, 32_768)
    await ask(model)
    assert model.context_window == 32_768


@pytest.mark.parametrize(
    ("name", "shown", "window"),
    [
        ("qwen3:cloud", TRAINED, 262_144),
        ("qwen3", {**TRAINED, "parameters": "top_k 20\nnum_ctx    16384"}, 16_384),
        ("qwen3", TRAINED, 4096),
    ],
)
async def test_a_model_that_is_not_listed_as_loaded_is_looked_up(serve, name, shown, window):
    server, model = serve("ollama", [], name)
    act_as_ollama(server, shown=shown)
    await model.prepare()
    assert model.context_window == window


async def test_a_setting_wins_and_a_silent_server_leaves_the_guess(serve, settings, monkeypatch):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "32000")
    server, model = serve("ollama", [], "qwen3")
    await model.prepare()
    assert model.context_window == 32_000
    act_as_ollama(server, 8192)
    model = open_model("ollama:qwen3", replace(settings, context_window=999))
    await model.prepare()
    assert model.context_window == 999


async def test_a_run_uses_the_servers_window_from_its_start(serve, workspace):
    @tool
    def long() -> str:
        return "word " * 3000

    server, model = serve("ollama", [[("long", {})], "Done."], "qwen3")
    act_as_ollama(server, 32_768)
    await Agent(Profile("p", tools=[long]), model).run("Go")
    assert server.requests[1]["messages"][-1]["content"].count("word") == 3000
