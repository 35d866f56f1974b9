import asyncio
import base64
import json

import msgspec
import pytest
from msgspec.structs import replace

from remit.core.events import ReasoningDelta, discard
from remit.core.messages import (
    AssistantMessage,
    Image,
    Reasoning,
    Text,
    ToolCall,
    Usage,
    UserMessage,
)
from remit.core.tool import ToolSpec
from tests.model_server import SIGNATURE, ModelServer, Raw, Reply, event
from tests.models.support import FORMATS, KEY, READ, SYSTEM, Events, ask, result, sdk_accepts, user

CALLS = [("file_read", {"path": "naïve ☃.txt"}), ("file_read", {"path": "b"})]
FULL = Reply("Let me look at both.", CALLS, reasoning="Two files matter here.")
PICTURE = Image(b"\x89PNG not really")
PICTURE_TEXT = base64.b64encode(PICTURE.data)


def delta(finish=None, **fields):
    return event({"choices": [{"delta": fields, "finish_reason": finish}]})


@pytest.mark.parametrize("streaming", [True, False])
async def test_reads_text_parallel_calls_and_usage(serve, provider, streaming):
    _, model = serve(provider, [FULL], streaming=streaming)
    reply = await ask(model, events := Events())
    assert reply.text == "".join(events.texts()) == FULL.text
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == CALLS
    assert reply.usage == Usage(input=100, output=10, cached=40)
    assert not reply.cut_short
    if streaming:
        assert len(events.texts()) > 1
        assert "".join(events.texts(ReasoningDelta)) == FULL.reasoning


async def test_a_delta_arrives_before_the_reply_ends_and_the_reply_can_be_cancelled(
    serve, provider
):
    _, model = serve(provider, [Reply("x" * 100, break_after=5, hang=True), "Again."])
    arrived = asyncio.Event()
    task = asyncio.create_task(ask(model, lambda event: arrived.set()))
    await asyncio.wait_for(arrived.wait(), 30)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await ask(model)).text == "Again."


async def test_says_when_the_output_limit_cut_a_reply(serve, provider):
    _, model = serve(provider, [Reply("Once upon", cut_short=True)])
    assert (await ask(model)).cut_short


async def test_requests_fit_the_official_sdks_types(serve, provider):
    # Chat Completions has no official field for reasoning.
    first = Reply(FULL.text, CALLS) if provider == "openai-chat" else FULL
    server, model = serve(provider, [first, "", "", "Yes?", "Done."])
    chat = model.chat("Be brief.", [READ])
    history = [UserMessage((Text("What is this?"), PICTURE))]
    reply = await chat.reply(history, discard)
    history += [
        reply,
        result(reply.calls[0], PICTURE),
        result(reply.calls[1], Text(""), is_error=True),
    ]
    history += [await chat.reply(history, discard), user("Well?")]
    await chat.reply(history, discard)
    assert all(sdk_accepts(provider, request) for request in server.requests)
    assert not sdk_accepts(provider, {**server.requests[-1], "made_up": 1})
    assert server.bodies[-1].count(PICTURE_TEXT) == 2
    assert b'""' not in server.bodies[-1]
    assert KEY in server.headers[0]["x-api-key" if provider == "anthropic" else "authorization"]


def test_the_official_sdks_read_the_scripted_server():
    import anthropic
    import openai

    hello = [{"role": "user", "content": "Hi"}]
    expected = [arguments for _, arguments in CALLS]
    with ModelServer([FULL] * 3) as server:
        strict = {"api_key": KEY, "_strict_response_validation": True}
        with openai.OpenAI(base_url=server.url, **strict) as client:
            with client.chat.completions.stream(model="m", messages=hello) as stream:
                message = stream.get_final_completion().choices[0].message
            assert message.content == FULL.text
            assert [json.loads(call.function.arguments) for call in message.tool_calls] == expected
            with client.responses.stream(model="m", input="Hi") as stream:
                response = stream.get_final_response()
            assert response.output_text == FULL.text
            assert [json.loads(item.arguments) for item in response.output[2:]] == expected
        with (
            anthropic.Anthropic(base_url=server.origin, **strict) as client,
            client.messages.stream(model="m", max_tokens=9, messages=hello) as stream,
        ):
            thinking, text, *calls = stream.get_final_message().content
        assert (thinking.signature, text.text) == (SIGNATURE, FULL.text)
        assert [call.input for call in calls] == expected


@pytest.mark.parametrize("later", FORMATS)
async def test_reasoning_goes_back_only_in_the_format_it_came_in(serve, provider, later):
    reply = await ask(serve(provider, [FULL])[1])
    server, model = serve(later, ["Done."])
    await model.chat(SYSTEM, [READ]).reply([user("Hi"), reply, *map(result, reply.calls)], discard)
    assert (FULL.reasoning.encode() in server.bodies[0]) == (later == provider)
    assert (SIGNATURE.encode() in server.bodies[0]) == (later == provider != "openai-chat")


@pytest.mark.parametrize("arguments", ['{"path": "a', "[1]", "", "null", '{"a":' * 100_000])
async def test_a_malformed_call_does_not_poison_later_requests(serve, provider, arguments):
    server, model = serve(provider, ["Sorry."])
    call = ToolCall("call_1", "tool::file read", arguments)
    history = [user("Hi"), AssistantMessage(calls=(call,)), result(call, Text("bad \udc80"))]
    await model.chat("", [READ]).reply(history, discard)
    body = server.bodies[0].replace(b": ", b":")
    assert b'"arguments":"{}"' in body or b'"input":{}' in body
    assert b"tool__file_read" in body
    assert sdk_accepts(provider, server.requests[0])


async def test_malformed_arguments_reach_the_gate_as_written(serve, provider):
    _, model = serve(provider, [[("file_read", '{"path": oops')]])
    assert (await ask(model)).calls[0].arguments == '{"path": oops'


async def test_a_grown_or_compacted_history_is_sent_as_a_new_chat_would_send_it(serve, provider):
    server, model = serve(provider, [CALLS, *["Done."] * 4])
    chat, history = model.chat("Be brief.", [READ]), [user("Hi")]
    reply = await chat.reply(history, discard)
    history += [reply, result(reply.calls[0], PICTURE), result(reply.calls[1])]
    compacted = [*history[:2], replace(history[2], content=(Text("cut"),)), history[3]]
    for version in (history, compacted):
        await chat.reply(version, discard)
        await model.chat("Be brief.", [READ]).reply(version, discard)
    assert server.bodies[1] == server.bodies[2] != server.bodies[3] == server.bodies[4]


async def test_sessions_with_same_named_tools_get_their_own_definitions(serve):
    server, model = serve("anthropic", ["a", "b", "c"])
    for tools in ([READ], [ToolSpec("file_read", "Other.", {})], []):
        await ask(model, tools=tools)
    assert [r["tools"][0]["description"] for r in server.requests[:2]] == [
        READ.description,
        "Other.",
    ]
    assert "tools" not in server.requests[2]


def test_a_model_serves_concurrent_sessions_on_one_loop_after_another(serve, provider):
    _, model = serve(provider, ["Hello."] * 40)

    async def many():
        return [reply.text for reply in await asyncio.gather(*(ask(model) for _ in range(20)))]

    assert asyncio.run(many()) == asyncio.run(many()) == ["Hello."] * 20


async def test_images_follow_all_the_results_in_chat_completions(serve):
    server, model = serve("openai", [CALLS, "Done."])
    reply = await ask(model)
    history = [user("Hi"), reply, result(reply.calls[0], PICTURE), result(reply.calls[1])]
    await model.chat("", [READ]).reply(history, discard)
    roles = [message["role"] for message in server.requests[1]["messages"]]
    assert roles == ["user", "assistant", "tool", "tool", "user"]


async def test_anthropic_gets_cache_markers_legal_ids_and_results_in_one_message(serve):
    server, model = serve("anthropic", ["Done."])
    calls = tuple(ToolCall(f"functions.read{mark}0", "file_read", "{}") for mark in ":.")
    history = [user("Hi"), AssistantMessage(calls=calls), *map(result, calls)]
    await model.chat("Be brief.", [READ]).reply(history, discard)
    request = server.requests[0]
    assert (
        request["cache_control"] == request["system"][0]["cache_control"] == {"type": "ephemeral"}
    )
    _, uses, results = (message["content"] for message in request["messages"])
    ids = [use["id"] for use in uses]
    assert ids == [block["tool_use_id"] for block in results]
    assert len(set(ids)) == 2 and all(map(str.isidentifier, ids))


async def test_responses_get_their_phase_back_and_no_reasoning_that_stands_alone(serve):
    content = [{"type": "output_text", "text": "Looking."}]
    output = [{"type": "message", "content": content, "phase": "commentary"}]
    server, model = serve("openai-responses", [Raw({"output": output}), "Done."])
    alone = AssistantMessage(reasoning=(Reasoning("responses", {"type": "reasoning"}),))
    await model.chat("", []).reply([user("Hi"), await ask(model), alone], discard)
    assert [item.get("phase") for item in server.requests[1]["input"]] == [None, "commentary"]


@pytest.mark.parametrize("marks", [{}, {"index": 0}, {"index": 0, "id": "same"}])
async def test_calls_with_missing_or_repeated_ids_are_told_apart(serve, marks):
    parts = [{**marks, "function": {"name": name, "arguments": a}} for name, a in CALLS]
    stream = Raw([*(delta(tool_calls=[part]) for part in parts), delta("stop")])
    _, model = serve("openai", [stream, stream])
    chat = model.chat("", [READ])
    first = await chat.reply([user("Hi")], discard)
    second = await chat.reply([user("Hi"), first, *map(result, first.calls)], discard)
    assert [(call.name, json.loads(call.arguments)) for call in first.calls] == CALLS
    assert len({call.id for call in first.calls + second.calls} - {""}) == 4


async def test_interleaved_calls_that_repeat_their_name_stay_whole(serve):
    pieces = [(0, '{"path"'), (1, '{"path"'), (0, ':"a"}'), (1, ':"b"}')]
    parts = [
        {"index": n, "id": f"c{n}", "function": {"name": "file_read", "arguments": text}}
        for n, text in pieces
    ]
    _, model = serve("openai", [Raw([*(delta(tool_calls=[p]) for p in parts), event("[DONE]")])])
    assert [call.arguments for call in (await ask(model)).calls] == ['{"path":"a"}', '{"path":"b"}']


async def test_signatures_from_gemini_and_openrouter_go_back_whole(serve):
    block = {"type": "reasoning.text", "index": 0}
    extra = {"google": {"thought_signature": SIGNATURE}}
    pieces = [{"text": "Let"}, {"text": " me"}, {"signature": SIGNATURE}]
    stream = [delta(reasoning_details=[block | piece]) for piece in pieces]
    call = {"id": "c", "function": {"name": "file_read"}, "extra_content": extra}
    server, model = serve("openrouter", [Raw([*stream, delta("stop", tool_calls=[call])]), "Done."])
    reply = await ask(model)
    await model.chat("", [READ]).reply([user("Hi"), reply, result(reply.calls[0])], discard)
    sent = server.requests[1]["messages"][1]
    assert sent["reasoning_details"] == [block | {"text": "Let me", "signature": SIGNATURE}]
    assert sent["tool_calls"][0]["extra_content"] == extra


async def test_gemini_gets_a_stand_in_for_a_signature_that_a_call_lacks(serve):
    server, model = serve("gemini", [CALLS, "Done."])
    reply = await ask(model)
    await model.chat(SYSTEM, [READ]).reply([user("Hi"), reply, *map(result, reply.calls)], discard)
    first, second = server.requests[1]["messages"][2]["tool_calls"]
    assert first["extra_content"]["google"]["thought_signature"].startswith("skip_")
    assert "extra_content" not in second


async def test_thinking_that_only_the_total_counts_is_output(serve):
    usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 85}
    _, model = serve("gemini", [Raw([delta("stop", content="Hi."), event({"usage": usage})])])
    assert (await ask(model)).usage == Usage(20, 65)


async def sent_back(server, model):
    """Get a reply, store it as a session does, and return the request that follows it."""
    stored = msgspec.json.encode(await ask(model))
    reply = msgspec.json.decode(stored, type=AssistantMessage)
    await model.chat(SYSTEM, [READ]).reply([user("Hi"), reply, *map(result, reply.calls)], discard)
    return reply, server.requests[1]


async def test_anthropic_gets_interleaved_thinking_back_in_its_order(serve):
    content = [
        block
        for n in "12"
        for block in (
            {"type": "thinking", "thinking": f"Hm {n}.", "signature": SIGNATURE},
            {"type": "text", "text": f"File {n}."},
            {"type": "tool_use", "id": f"c{n}", "name": "file_read", "input": {"path": n}},
        )
    ]
    reply, request = await sent_back(*serve("anthropic", [Raw({"content": content}), "Done."]))
    assert reply.text == "File 1.\n\nFile 2."
    assert request["messages"][1]["content"] == content


async def test_responses_get_each_message_back_in_its_place_and_phase(serve):
    def said(text, phase):
        return {"type": "message", "content": [{"text": text}], "phase": phase}

    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
    call = {"type": "function_call", "call_id": "c", "name": "file_read", "arguments": {"a": None}}
    output = [said("One.", "commentary"), thought, call, said("Two.", "final_answer"), thought]
    reply, request = await sent_back(*serve("openai-responses", [Raw({"output": output}), "Ok."]))
    assert (reply.text, reply.calls[0].arguments) == ("One.\n\nTwo.", '{"a":null}')
    kinds = [item.get("phase") or item["type"] for item in request["input"][1:-1]]
    assert kinds == ["commentary", "reasoning", "function_call", "final_answer"]
    assert sdk_accepts("openai-responses", request)


async def test_anthropic_never_gets_an_image_in_a_result_marked_as_an_error(serve):
    server, model = serve("anthropic", [CALLS, "Done."])
    reply = await ask(model)
    parts = (PICTURE, Text("No."))
    failed = [result(c, part, is_error=True) for c, part in zip(reply.calls, parts, strict=True)]
    await model.chat("", [READ]).reply([user("Hi"), reply, *failed], discard)
    results = server.requests[1]["messages"][2]["content"]
    assert [block["is_error"] for block in results] == [False, True]


async def test_a_call_cut_off_before_its_arguments_does_not_run_with_none(serve, provider):
    _, model = serve(provider, [Reply(calls=[("a", {}), ("b", "")], cut_short=True)])
    whole, cut = (await ask(model)).calls
    assert json.loads(whole.arguments) == {}
    with pytest.raises(json.JSONDecodeError):
        json.loads(cut.arguments)
