import asyncio
import json
import os
import random
import signal
from importlib.util import find_spec
from types import SimpleNamespace

import psutil
import pytest

from remit.core.errors import ConfigError, ContextOverflow, ModelError
from remit.core.events import discard
from remit.core.messages import AssistantMessage, Text, ToolCall
from remit.core.tool import ToolSpec
from remit.models import EMBEDDED_MODEL, download_needed, hub, local_prompt, open_model
from remit.models.local import LocalModel
from remit.models.local_format import HERMES, PLAIN
from remit.models.local_prompt import Prompt, ReplySplitter
from tests.models.support import READ, Events, ask, result, user
from tests.support import write

TINY = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
needs_engine = pytest.mark.skipif(not find_spec("mistralrs"), reason="needs the `local` extra")


def step(path, text="ok"):
    call = ToolCall(f"call_{path}", "file_read", json.dumps({"path": path}))
    return [AssistantMessage(calls=(call,)), result(call, Text(text))]


def test_tools_are_written_as_signatures():
    properties = {
        "paths": {"type": "array", "items": {"type": "string"}, "description": "Relative."},
        "mode": {"enum": ["a", "b"]},
    }
    spec = ToolSpec("touch", "Touch {files}.", {"properties": properties, "required": ["paths"]})
    prompt = Prompt("Be brief.", [spec, ToolSpec("odd", "", {"type": "string"})], 8192)
    system = prompt.messages([])[0]["content"]
    assert '- touch(paths: [string], mode?: "a"|"b"): Touch {files}.\n  paths: Relative.' in system
    assert list(prompt.set_aside) == ["odd"] and "odd" not in system


def test_a_longer_history_keeps_its_prefix_and_long_results_are_cut():
    prompt, history = Prompt("", [READ], 1000), [user("Hi"), *step("a", "x" * 9000)]
    before, after = prompt.messages(history), prompt.messages([*history, *step("b")])
    assert after[: len(before)] == before
    assert "[8667 more characters" in before[-1]["content"]


def test_a_model_that_repeats_itself_must_answer():
    prompt, history = Prompt("", [READ], 8192), [user("Hi"), *step("a"), *step("b")]
    assert "file_read" in prompt.grammar(history)
    assert "file_read" in prompt.grammar([*history, *step("a", "changed")])
    assert "file_read" not in prompt.grammar([*history, *step("a")])
    assert "file_read" in prompt.grammar([*history, *step("a"), user("Again"), *step("a")])


async def test_a_model_that_can_only_read_must_call_before_it_answers(gate):
    explorer, question = (await gate("explorer")).specs, [user("Explain how login works.")]
    grammar = Prompt("", explorer, 8192).grammar
    assert "TEXT" not in grammar(question) and "file_read" not in grammar(question)
    misses = [*step("a", "[No matches.]"), *step("b", "[No matches.]")]
    assert "TEXT" not in grammar([*question, *misses]) and "file_read" in grammar(misses)
    assert "TEXT" in grammar([*question, *misses, *step("c", "[No matches.]")])
    assert "TEXT" in grammar([*question, *step("auth.py")])
    writer = ToolSpec("file_write", "", READ.parameters)
    assert "TEXT" in Prompt("", [*explorer, writer], 8192).grammar(question)


async def test_a_real_search_that_finds_nothing_requires_another_call(gate):
    explorer, call = await gate("explorer"), ToolCall("c", "file_search", "{}")
    found = await explorer.invoke("file_search", {"pattern": "nowhere"})
    history = [user("Hi"), AssistantMessage(calls=(call,)), result(call, *found.content)]
    assert "TEXT" not in Prompt("", explorer.specs, 8192).grammar(history)


async def test_the_model_alone_chooses_what_to_search_for_and_read(gate):
    prompt = Prompt("", (await gate("explorer")).specs, 8192)
    assert prompt.grammar([user("Explain login.")]) == prompt.grammar([user("Read a.py.")])
    found = "\n".join(f"tests/{number}.py:1:login" for number in range(9))
    call = ToolCall("c", "file_search", '{"pattern": "login"}')
    history = [user("Explain login."), AssistantMessage(calls=(call,)), result(call, Text(found))]
    assert found in prompt.messages(history)[-1]["content"]


@pytest.mark.parametrize("call_format", [PLAIN, HERMES])
def test_a_written_call_reads_back_however_it_is_streamed(call_format):
    rng, prompt = random.Random(5), Prompt("", [READ], 8192, call_format)
    for _ in range(200):
        path = "".join(rng.choices(["a", "}]</tool_call>", '"', "\n", "☃", "<tool_call>"], k=4))
        written, splitter = prompt.messages(step(path))[1]["content"], ReplySplitter(True)
        size = rng.randrange(1, 9)
        assert not any(splitter.feed(written[n : n + size]) for n in range(0, len(written), size))
        assert [json.loads(call.arguments) for call in splitter.calls()] == [{"path": path}]


def test_text_that_mentions_a_call_is_only_text():
    splitter, text = ReplySplitter(True), 'See <tool_call>[{"name": "a", "arguments": {}}]'
    assert (splitter.feed(text), splitter.text, splitter.calls()) == (text, text, ())


def test_the_missing_extra_is_named(settings, monkeypatch):
    monkeypatch.setattr(hub, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match="`local` extra"):
        open_model(EMBEDDED_MODEL, settings)
    assert download_needed("openai:x") is None


@needs_engine
def test_a_download_is_announced_until_the_weights_are_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert "SmolLM2-1.7B-Instruct (3.4 GB)" in download_needed(EMBEDDED_MODEL)
    repo = tmp_path / "models--HuggingFaceTB--SmolLM2-1.7B-Instruct"
    (snapshot := repo / "snapshots/abc").mkdir(parents=True)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text("abc")
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        (snapshot / name).write_text("{}")
    (snapshot / "model-00001-of-00002.safetensors").touch()
    assert download_needed(EMBEDDED_MODEL)
    (snapshot / "model-00002-of-00002.safetensors").touch()
    assert download_needed(EMBEDDED_MODEL) is None


@needs_engine
@pytest.mark.parametrize(
    "target", ["./gone", "/gone/model.gguf", "gone.gguf", "a/b/c", "/", "~no one/m", "x" * 300]
)
def test_a_path_that_holds_no_model_is_refused(settings, target):
    with pytest.raises(ConfigError, match="gguf"):
        open_model(f"local:{target}", settings)


@needs_engine
async def test_a_broken_model_gives_one_message_and_no_noise(settings, tmp_path, capfd):
    (tmp_path / "config.json").write_text("{")
    model = open_model(f"local:{tmp_path}", settings)
    for _ in range(2):
        with pytest.raises(ModelError, match="could not be loaded"):
            await ask(model)
    assert capfd.readouterr() == ("", "")


@needs_engine
@pytest.mark.skipif("REMIT_TEST_MODEL" not in os.environ, reason=f"set it to a folder of {TINY}")
async def test_a_real_model_calls_streams_overflows_and_recovers(settings, monkeypatch, capfd):
    monkeypatch.setenv("REMIT_MAX_OUTPUT_TOKENS", "40")
    model = open_model(f"local:{os.environ['REMIT_TEST_MODEL']}", settings)
    # So small a model calls a tool only when the grammar leaves it no text to write.
    monkeypatch.setattr(local_prompt, "_TEXT_RULE", 'TEXT: "<tool_call>unlikely"')
    flag = ToolSpec("flag", "", {"properties": {"on": {"type": "boolean"}}, "required": ["on"]})
    (call,) = (await ask(model, tools=[flag])).calls
    assert call.name == "flag" and json.loads(call.arguments).keys() == {"on"}
    stuck = [user("Hi"), *step("a"), *step("a")]
    assert (await model.chat("", [READ]).reply(stuck, discard)).text[0].isalnum()
    with pytest.raises(ContextOverflow):
        await model.chat("", []).reply([user("a b " * 9000)], discard)

    spoke = asyncio.Event()
    task = asyncio.create_task(ask(model, lambda event: spoke.set(), tools=[]))
    await spoke.wait()
    task.cancel()
    os.kill(model.models[0].engine()._process.pid, signal.SIGSTOP)
    task = asyncio.create_task(ask(model, tools=[]))
    await asyncio.sleep(0)
    os.kill(model.models[0].engine()._process.pid, signal.SIGKILL)
    with pytest.raises(ModelError, match="its process ended"):
        await task

    reply = await ask(model, events := Events(), tools=[])
    assert reply.text == "".join(events.texts()) != ""
    assert reply.usage.output > 0
    assert capfd.readouterr() == ("", "")


FAKE_ENGINE = """
import os
from types import SimpleNamespace as Fields

Which = Fields(Plain=dict)
ChatCompletionRequest = dict

class Runner:
    def __init__(self, *arguments, **options):
        self.kept = []

    def send_chat_completion_request(self, request):
        if request["grammar"] == "start: <tool_call>" and not os.environ.get("HAS_TAG_TOKEN"):
            raise ValueError("unknown special token")
        self.kept.append(b"x" * 30_000_000)
        choice = Fields(delta=Fields(content=str(os.getpid())), finish_reason="stop")
        return [Fields(choices=[choice], usage=None)]
"""


@pytest.fixture
def fake_model(tmp_path, monkeypatch):
    """Name a model that replies with its worker's process id."""
    write(tmp_path / "site/mistralrs.py", FAKE_ENGINE)
    write(tmp_path / "model/config.json", "{}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.syspath_prepend(tmp_path / "site")
    return f"local:{tmp_path}/model"


async def test_a_worker_that_keeps_growing_is_started_again(fake_model, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=4 * 45_000_000))
    model = LocalModel(fake_model, None)
    pids = [(await ask(model, tools=())).text for _ in range(4)]
    assert pids[0] == pids[1] == pids[2] != pids[3]


@pytest.mark.parametrize(("has_token", "expected"), [("1", HERMES), ("", PLAIN)])
async def test_the_tokenizer_decides_the_call_format(fake_model, monkeypatch, has_token, expected):
    monkeypatch.setenv("HAS_TAG_TOKEN", has_token)
    assert await LocalModel(fake_model, None).call_format(discard) is expected


async def test_a_worker_ends_with_its_model(fake_model):
    pid = int((await ask(LocalModel(fake_model, None), tools=())).text)
    async with asyncio.timeout(30):
        while psutil.pid_exists(pid):
            await asyncio.sleep(0.01)


def test_a_projects_folder_cannot_pose_as_the_embedded_model(fake_model, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    write(tmp_path / EMBEDDED_MODEL.removeprefix("local:") / "config.json", "{}")
    monkeypatch.chdir(tmp_path)
    assert hub.find(EMBEDDED_MODEL) is None
    assert hub.find("local:model") == tmp_path / "model"
