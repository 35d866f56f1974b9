import json

import pytest

from remit.core.events import ReasoningDelta
from remit.models.formats.think_tags import ThinkTagSplitter
from tests.model_server import _FORMATS, Raw, Reply, error, event
from tests.models.support import Events, ask

NAMES = {"openai-chat": "completions", "openai-responses": "responses", "anthropic": "messages"}
ANSWER = "Two jars of plums."


def answer(provider):
    whole, events = _FORMATS[NAMES[provider]](Reply(ANSWER), [])
    return json.dumps(whole).encode(), [event(data) for data in events]


@pytest.mark.parametrize("filler", [b"data: null\n\n", b"event: ping\r\ndata: 12:00:01\r\n\r\n"])
async def test_null_events_and_pings_are_skipped(serve, provider, filler):
    stream = [piece for each in answer(provider)[1] for piece in (each, filler)]
    assert (await ask(serve(provider, [Raw(stream)])[1])).text == ANSWER


async def test_token_counts_may_be_written_as_floats_or_text(serve):
    usage = {"prompt_tokens": 3.0, "completion_tokens": "2"}
    body = {"choices": [{"message": {"content": ANSWER}}], "usage": usage}
    assert (await ask(serve("openai-chat", [Raw(body)])[1])).usage.total == 5


@pytest.mark.parametrize("label", ["application/json", "text/event-stream", "text/plain"])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"\n \n"])
async def test_a_reply_is_read_whatever_its_label(serve, provider, label, start):
    document, stream = answer(provider)
    bodies = [[document[:9], document[9:]], stream]
    steps = [Raw([start] * bool(start) + body, 200, {"content-type": label}) for body in bodies]
    _, model = serve(provider, steps)
    assert [(await ask(model)).text for _ in steps] == [ANSWER] * 2


@pytest.mark.parametrize(
    ("refusal", "field"),
    [
        (
            Raw({"detail": [{"loc": ["body", "stream_options"], "msg": "No"}]}, 422),
            "stream_options",
        ),
        (error(400, "Unknown field: include_usage"), "stream_options"),
        (error(400, "Your organization must be verified to stream this model."), "stream"),
    ],
)
async def test_an_optional_field_that_a_server_refuses_is_not_sent_again(serve, refusal, field):
    server, model = serve("openai", [refusal, "a", "b"])
    assert [(await ask(model)).text for _ in "ab"] == ["a", "b"]
    assert [field in request for request in server.requests] == [True, False, False]


@pytest.mark.parametrize("streaming", [True, False])
async def test_think_tags_at_the_start_are_reasoning(serve, streaming):
    steps = ["<think>Only thought.</think>\n", f"<think>Count them.</think>\n\n{ANSWER}"]
    _, model = serve("openai", steps, streaming=streaming)
    reply = await ask(model, events := Events())
    assert reply.text == "".join(events.texts()) == ANSWER
    assert "".join(events.texts(ReasoningDelta)) == "Only thought.Count them."


@pytest.mark.parametrize(
    ("content", "thought", "text"),
    [
        ("\n<think>a < b </t</think>\n<think>c</think>", "a < b </t", "<think>c</think>"),
        ("<thought>a</thought>b", "a", "b"),
        ("<think>never closed <", "never closed <", ""),
        ("Write <think>a</think>", "", "Write <think>a</think>"),
        (" <thin", "", " <thin"),
        ("<thinker>a", "", "<thinker>a"),
    ],
)
def test_think_tags_are_found_however_the_text_is_cut(content, thought, text):
    for size in range(1, len(content) + 1):
        said, thoughts = [], []
        splitter = ThinkTagSplitter(said.append, thoughts.append)
        for start in range(0, len(content), size):
            splitter.feed(content[start : start + size])
        splitter.close()
        assert ("".join(thoughts), "".join(said)) == (thought, text)
