import msgspec
import pytest
from msgspec.structs import replace

from remit.core.errors import ConfigError, ContextOverflow, ModelError
from remit.core.events import discard
from remit.core.messages import Usage
from remit.core.model_settings import ModelSettings
from remit.models import open_model
from remit.models.schemas import for_output, is_strict
from tests.model_server import ModelServer, Reply, error
from tests.models.support import KEY, READ, Events, ask, result, sdk_accepts, user

CHOSEN = {"temperature": 0.0, "effort": "high", "max_output_tokens": 900}
SENT = {
    "openai-chat": {"reasoning_effort": "high", "max_tokens": 900},
    "openai-responses": {"reasoning": {"effort": "high"}, "max_output_tokens": 900},
    "anthropic": {"output_config": {"effort": "high"}, "max_tokens": 900},
}
TICKET = {
    "$ref": "#/$defs/Ticket",
    "$defs": {
        "Ticket": {
            "type": "object",
            "properties": {"rank": {"type": "integer", "minimum": 1}, "kind": {"enum": ["bug"]}},
            "required": ["rank", "kind"],
        }
    },
}


async def test_settings_go_in_each_formats_own_fields(serve, provider):
    server, model = serve(provider, ["a"], **CHOSEN)
    await ask(model)
    assert server.requests[0].items() >= {**SENT[provider], "temperature": 0}.items()
    assert sdk_accepts(provider, server.requests[0])


async def test_settings_and_an_output_schema_go_through_any_llm(settings, monkeypatch):
    monkeypatch.setenv("DEEPINFRA_API_KEY", KEY)
    with ModelServer(["{}"]) as server:
        own = replace(settings, base_urls={"deepinfra": server.url})
        model = open_model("deepinfra:scripted", own, ModelSettings(**CHOSEN))
        await model.chat("", [], TICKET).reply([user("Hi")], discard)
    sent = server.requests[0]
    assert (sent["temperature"], sent["reasoning_effort"]) == (0, "high")
    assert sent.get("max_tokens", sent.get("max_completion_tokens")) == 900
    assert sent["response_format"]["json_schema"]["schema"] == for_output(TICKET)


@pytest.mark.parametrize("setting", ["temperature", "effort"])
async def test_a_setting_that_a_model_refuses_is_left_out_with_a_notice(serve, provider, setting):
    refusal = error(400, f"`{setting}` is not supported with this model.")
    server, model = serve(provider, [refusal, "a"], **CHOSEN)
    await ask(model, events := Events())
    assert [setting.encode() in body for body in server.bodies] == [True, False]
    assert events.notices[0].endswith(f"Going on without `{setting}`.")


async def test_the_output_limit_is_renamed_but_never_dropped(serve):
    refusal = error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    server, model = serve("openai", [refusal] * 3, max_output_tokens=900)
    with pytest.raises(ModelError, match="Unsupported parameter"):
        await ask(model)
    assert [r.get("max_completion_tokens") for r in server.requests] == [None, 900]


@pytest.mark.parametrize(
    "wrong", [{"temperature": -1}, {"effort": "hard"}, {"max_output_tokens": 0}, {"top_p": 1}]
)
def test_a_bad_setting_is_refused(wrong):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(wrong, ModelSettings)


async def test_an_output_schema_goes_in_each_formats_own_field(serve, provider):
    server, model = serve(provider, [error(400, "Invalid schema for response_format."), "{}"])
    await model.chat("", [], TICKET).reply([user("Hi")], discard)
    sent = server.requests[0]
    assert sdk_accepts(provider, sent)
    field = sent.get("response_format") or (sent.get("text") or sent["output_config"])["format"]
    assert field.get("json_schema", field)["schema"] == {
        "type": "object",
        "properties": {
            "rank": {"type": "integer", "description": "(minimum: 1)"},
            "kind": {"type": "string", "enum": ["bug"]},
        },
        "required": ["rank", "kind"],
        "additionalProperties": False,
    }
    assert b"rank" not in server.bodies[1]


@pytest.mark.parametrize(("name", "sent"), [("gpt-4.1", True), ("gpt-oss-20b", False)])
@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses"])
async def test_an_output_schema_never_stops_a_model_from_calling_tools(serve, provider, name, sent):
    server, model = serve(provider, ["{}"], name)
    await model.chat("", [READ], TICKET).reply([user("Hi")], discard)
    assert (b"json_schema" in server.bodies[0]) == sent


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"type": "string"}},
        {"type": ["object", "null"], "properties": {"a": {"type": "string"}}},
        {"anyOf": [{"properties": {"a": {"type": "string"}}}, {"type": "null"}]},
        {"properties": {"counts": {"type": "object", "additionalProperties": {"type": "integer"}}}},
        {"properties": {"anything": {}}},
        {"$ref": "#/$defs/gone"},
    ],
)
def test_a_schema_that_structured_output_would_narrow_is_not_sent(schema):
    assert for_output(schema) is None


def test_an_optional_property_is_not_made_required():
    assert is_strict(for_output(TICKET))
    assert not is_strict(for_output({"properties": {"note": {"type": "string"}}}))


async def test_fallbacks_are_tried_in_order_and_priced_as_themselves(serve):
    third, last = serve("anthropic", [[("file_read", {})], "Done."], "claude-haiku-4-5")
    second, _ = serve("gemini", [error(401, "Bad key")])
    fallback = ("gemini:gemini-flash-latest", "anthropic:claude-haiku-4-5")
    steps = [error(503, "Down")] * 4 + ["Back."]
    first, model = serve("openai", steps, "gpt-6.2-sol", fallback=fallback)
    chat, events, history = model.chat("", [READ]), Events(), [user("Hi")]
    reply = await chat.reply(history, events)
    tokens = replace(reply.usage, cost=None)
    assert model.cost(reply.usage) == last.cost(tokens) != model.cost(tokens)
    assert [notice.rpartition("Trying ")[2] for notice in events.notices[-2:]] == [
        f"{name}." for name in fallback
    ]
    history += [reply, result(reply.calls[0])]
    history += [await chat.reply(history, events), user("And?")]
    assert (history[-2].text, (await chat.reply(history, events)).text) == ("Done.", "Back.")
    assert [len(server.requests) for server in (first, second, third)] == [5, 1, 2]


async def test_when_every_model_fails_each_cause_is_given(serve):
    _, model = serve("openai", [error(403, "No"), "", "", ""], fallback=("openai:other",))
    with pytest.raises(ModelError, match=r"scripted: HTTP 403: No\. openai:other: .* was empty"):
        await ask(model)


@pytest.mark.parametrize("step", [error(413, "Too large"), Reply("x" * 99, break_after=4)])
async def test_a_full_window_or_text_already_shown_needs_no_fallback(serve, step):
    server, model = serve("openai", [step, "a"], fallback=("openai:other",))
    with pytest.raises(ModelError):
        await ask(model)
    assert len(server.requests) == 1


async def test_a_fallback_is_not_sent_more_than_its_window(serve):
    small, _ = serve("ollama", ["a"])
    _, model = serve("openai", [error(403, "No")], fallback=("ollama:x",))
    with pytest.raises(ContextOverflow):
        await model.chat("", []).reply([user("word " * 9000)], discard)
    assert small.requests == []


def test_a_fallback_is_checked_at_the_start(serve):
    with pytest.raises(ConfigError, match="needs a key"):
        serve("openai", [], fallback=("anthropic:x",))
    assert serve("openai", [], "gpt-5", fallback=("openai:scripted",))[1].cost(Usage()) is None
