import asyncio
import os
import random
import socket
import subprocess
import sys
import time
from email.utils import formatdate
from itertools import pairwise, repeat

import pytest

from remit.core.errors import ContextOverflow, ModelError
from remit.core.events import discard
from remit.core.messages import AssistantMessage, Image, ToolCall, UserMessage
from remit.core.tool import ToolSpec
from remit.models import open_model, reader, sse
from remit.models.failures import Failure, retry_after
from tests.model_server import HANG_UP, SIGNATURE, ModelServer, Raw, Reply, error, event
from tests.models.support import KEY, PATH_SCHEMA, READ, Events, ask, result, user


@pytest.fixture
def waits(monkeypatch):
    asked = []

    async def sleep(seconds):
        asked.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    return asked


async def test_retries_honour_retry_after(serve, provider, waits):
    steps = [
        error(429, "Slow down", retry_after="7"),
        error(529, "Busy", retry_after_ms="250"),
        Raw('[{"error": {"details": [{"retryDelay": "34s"}]}}]', 429),
        "Hi.",
    ]
    server, model = serve(provider, steps)
    assert (await ask(model, events := Events())).text == "Hi."
    assert waits == [7, 0.25, 34]
    assert "HTTP 429: Slow down" in events.notices[0]
    assert len(set(server.bodies)) == 1


def test_retry_after_may_be_a_date_or_nonsense():
    assert retry_after(formatdate(time.time() + 9000, usegmt=True), None) == pytest.approx(
        9000, 0.1
    )
    assert retry_after(formatdate(0, usegmt=True), None) == 0
    far = "Mon, 01 Jan 99999 00:00:00 GMT"
    assert {retry_after(text, None) for text in ("soon", "-1", "nan", "", None, far)} == {None}


@pytest.mark.parametrize(
    ("answer", "tries", "says"),
    [
        (error(500, "Oops"), 4, r"HTTP 500: Oops \(4 tries\)"),
        (Raw("<html><h1>Bad Gateway</h1></html>", 502), 4, "HTTP 502: Bad Gateway"),
        (error(404, "No such model"), 1, r"scripted: HTTP 404: No such model \(at 127.*/v1/"),
        (error(429, "Spending cap", x_should_retry="false"), 1, "Spending cap"),
        (error(400, "Try again", x_should_retry="true"), 4, "Try again"),
        (Raw([event({"error": {"code": 1301, "message": "Unsafe"}})]), 1, "scripted: Unsafe"),
        (Raw([b'data: {"error": ' + b"[" * 100_000 + b"\n\n"]), 4, "reply was broken"),
        (error(429, "Daily limit", retry_after="86400"), 1, "try in 86400 s"),
        (Raw({"error": {"code": "insufficient_quota", "message": "Pay"}}, 429), 1, "Pay"),
        *(
            (Raw({"error": {"code": code, "message": "Pay"}}, 429), 1, "Pay")
            for code in (
                "project_spend_limit_exceeded",
                "organization_usage_limit_exceeded",
                "credit_balance_exhausted",
                "enforced_spend_limit_reached",
            )
        ),
        (error(503, "Too many tokens, please wait before trying again."), 4, "please wait"),
        (Raw('[{"error": {"code": 400, "message": "Bad key"}}]', 400), 1, "HTTP 400: Bad key"),
        (Raw("", 307, {"location": "/elsewhere"}), 1, "redirected to /elsewhere"),
        (Raw({"error": {"message": "Sent with 200"}}), 1, "Sent with 200"),
        (Raw({"hello": "world"}), 1, "is this a .* address"),
        (Raw("<html>Sign in</html>", 200, {"content-type": "text/html"}), 1, "a web page"),
        (Raw([b"data: {not json\n\n"]), 4, "reply was broken"),
        (Raw([b"data: [1]\n\n"]), 4, "reply was broken"),
        (Raw([]), 4, "ended before the reply was complete"),
        (Raw([event("[DONE]")]), 4, "ended before the reply was complete|reply was broken"),
        (Raw([event({"type": "error", "error": {"type": "overloaded_error"}})]), 4, "overloaded"),
    ],
)
async def test_an_error_names_its_cause(serve, provider, answer, tries, says):
    server, model = serve(provider, [answer] * 5)
    with pytest.raises(ModelError, match=says):
        await ask(model)
    assert len(server.requests) == tries


async def test_the_key_is_never_in_an_error_or_a_notice(serve, provider):
    _, model = serve(provider, [error(500, f"{'x' * 980} {KEY}"), error(401, f"Wrong key {KEY}")])
    with pytest.raises(ModelError, match=r"Wrong key \[key\] \(check \w+_API_KEY\)") as raised:
        await ask(model, events := Events())
    assert KEY[:6] not in f"{raised.value!r} {events.notices}"


@pytest.mark.parametrize(
    "answer",
    [
        error(400, "This model's maximum context length is 128000 tokens."),
        error(400, "prompt is too long: 208310 tokens > 200000 maximum"),
        error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        error(400, "request (9000 tokens) exceeds the available context size (8192 tokens)"),
        error(400, "prompt token count of 130000 exceeds the limit of 128000"),
        error(400, "Input tokens exceed the configured limit of 272000 tokens."),
        error(400, "Range of input length should be [1, 129024]"),
        error(400, "Prompt exceeds max length"),
        error(400, "prompt too long; exceeded max context length by 9 tokens"),
        error(400, "Input length 9000 exceeds the maximum allowed input length of 8192 tokens."),
        error(400, "The decoder prompt (length 9) is longer than the maximum model length of 8."),
        error(400, "too many tokens: size limit exceeded by 11 tokens"),
        error(422, "`inputs` tokens + `max_new_tokens` must be <= 4096"),
        error(413, "Too large"),
        Raw([event({"type": "error", "error": {"code": "context_length_exceeded"}})]),
    ],
)
async def test_a_full_window_is_its_own_error(serve, provider, answer):
    with pytest.raises(ContextOverflow):
        await ask(serve(provider, [answer])[1])


async def test_a_stream_that_breaks_inside_a_call_is_retried_and_no_half_call_runs(serve, provider):
    calls = [("file_read", {"path": "a long enough path"})]
    _, model = serve(provider, [Reply(calls=calls, break_after=4), calls])
    assert [call.arguments for call in (await ask(model)).calls] == [
        '{"path": "a long enough path"}'
    ]


async def test_text_that_was_shown_is_never_repeated(serve, provider):
    broken = Reply("x" * 100, break_after=5)
    server, model = serve(provider, [broken, broken, "Whole."])
    with pytest.raises(ModelError, match="ended before the reply was complete"):
        await ask(model)
    assert len(server.requests) == 1
    assert (await ask(model, discard)).text == "Whole."


async def test_a_dropped_connection_is_retried(serve, provider):
    short = Raw(
        b"data:",
        200,
        {"content-type": "text/event-stream", "content-length": 99, "connection": "close"},
    )
    assert (await ask(serve(provider, [short, "Whole."])[1])).text == "Whole."


async def test_a_kept_connection_that_the_server_closed_is_replaced_quietly(serve):
    _, model = serve("openai", ["a", HANG_UP, "b", *[HANG_UP] * 8])
    events = Events()
    assert [(await ask(model, events)).text for _ in range(2)] == ["a", "b"]
    assert events.notices == []
    with pytest.raises(ModelError, match=r"connection to .* broke"):
        await ask(model)


async def test_what_follows_a_whole_reply_is_ignored(serve):
    stream = [event({"type": "response.output_text.delta", "delta": "Hi."})]
    stream += [event({"type": "response.completed", "response": {}}), event("[DONE]")]
    server, model = serve("openai-responses", [Raw(stream)])
    await ask(model)
    assert len(server.requests) == 1


@pytest.mark.parametrize("starts", [True, False])
async def test_a_silent_server_times_out(serve, monkeypatch, starts):
    monkeypatch.setenv("REMIT_MODEL_TIMEOUT", "0.1")
    monkeypatch.setenv("REMIT_MODEL_RETRIES", "0")
    stall = Reply("x", break_after=1, hang=True)
    server, model = serve("openai", [lambda _: (starts or server.closing.wait()) and stall])
    with pytest.raises(ModelError, match=r"timed out .*REMIT_MODEL_TIMEOUT"):
        await ask(model)


async def test_a_server_that_is_down_is_named(settings, monkeypatch):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        monkeypatch.setenv("OLLAMA_HOST", address)
        with pytest.raises(ModelError, match=f"cannot connect to {address}: .*refused"):
            await ask(open_model("ollama:qwen3", settings))


async def test_a_proxy_carries_all_but_loopback_requests(serve, settings, monkeypatch):
    with ModelServer(["Proxied."]) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin)
        server, direct = serve("openai", ["Direct."])
        assert (await ask(direct)).text == "Direct."
        # The same server, under a spelling that Remit does not take for loopback.
        far = server.url.replace("127.0.0.1", "[::ffff:7f00:1]")
        monkeypatch.setenv("OPENAI_BASE_URL", far)
        assert (await ask(open_model("openai:x", settings))).text == "Proxied."
    assert proxy.paths == [f"{far}/chat/completions"]


async def test_a_refused_image_is_left_out_and_after_a_second_so_are_all(serve, provider):
    refusal = error(400, "Could not process image")
    server, model = serve(provider, [refusal, "a", "b", refusal, "c", "d"])
    chat, history, events = model.chat("", []), [], Events()
    for _ in range(4):
        history.append(UserMessage((Image(b"abc"),)))
        history.append(await chat.reply(history, events))
    assert [body.count(b"YWJj") for body in server.bodies] == [1, 0, 1, 2, 0, 0]
    notices = [notice.partition("Going on without ")[2] for notice in events.notices]
    assert notices == ["the images so far.", "images."]


async def test_an_image_refused_inside_a_stream_is_left_out(serve):
    failure = {"error": {"code": "invalid_image", "message": "Invalid image."}}
    refusal = Raw([event({"type": "response.failed", "response": failure})])
    _, model = serve("openai-responses", [refusal, "Fine."])
    assert (await model.chat("", []).reply([UserMessage((Image(b"a"),))], discard)).text == "Fine."


async def test_refused_reasoning_is_left_out_and_later_reasoning_is_not(serve):
    refusal = error(400, "The encrypted content could not be verified.")
    thought = Reply("a", reasoning="Hm.")
    server, model = serve("openai-responses", [thought, *[refusal, thought, thought] * 2])
    chat, reply = model.chat("", []), await ask(model)
    for summary in ("First summary.", "Second summary."):
        history = [user(summary), reply, user("And?")]
        history += [await chat.reply(history, discard), user("And?")]
        await chat.reply(history, discard)
    assert [body.count(SIGNATURE.encode()) for body in server.bodies[1:]] == [1, 0, 1] * 2


async def test_a_refused_thought_signature_is_left_out_once(serve):
    server, model = serve("gemini", [error(400, "Corrupted thought signature.")] * 3)
    signed = {"extra_content": {"google": {"thought_signature": SIGNATURE}}}
    call = ToolCall("c", "file_read", "{}", signed)
    history = [user("Hi"), AssistantMessage(calls=(call,)), result(call)]
    with pytest.raises(ModelError, match="signature"):
        await model.chat("", []).reply(history, discard)
    assert [SIGNATURE.encode() in body for body in server.bodies] == [True, False]


@pytest.mark.parametrize(
    ("reason", "tries"),
    [
        ("content_filter", 1),
        ("content_filter: PROHIBITED_CONTENT", 1),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", 4),
        ("insufficient_system_resource", 4),
    ],
)
async def test_a_reply_that_the_provider_stopped_is_no_answer(serve, reason, tries):
    server, model = serve("openai", [Raw([event({"choices": [{"finish_reason": reason}]})])] * 5)
    with pytest.raises(ModelError, match=f"stopped the reply: {reason}"):
        await ask(model)
    assert len(server.requests) == tries


async def test_a_refusal_gives_anthropics_explanation(serve):
    end = {"stop_reason": "refusal", "stop_details": {"explanation": "Against the policy."}}
    _, model = serve("anthropic", [Raw([event({"type": "message_delta", "delta": end})])])
    with pytest.raises(ModelError, match="refusal: Against the policy"):
        await ask(model)


@pytest.mark.parametrize(
    "complaint",
    [
        "Invalid schema for function 'odd': 'x' is not a 'regex'.",
        "tools.1.custom.input_schema: JSON schema is invalid.",
        "* GenerateContentRequest.tools[0].function_declarations[1].parameters: missing field.",
    ],
)
async def test_only_the_tool_that_a_provider_refuses_is_set_aside(serve, complaint):
    server, model = serve("anthropic", [error(400, complaint), "Fine."])
    await ask(model, events := Events(), [READ, ToolSpec("odd", "Odd.", PATH_SCHEMA)])
    assert [tool["name"] for tool in server.requests[1]["tools"]] == ["file_read"]
    assert len(events.notices) == 1 and "Tool odd is set aside" in events.notices[0]


def test_a_tool_cap_is_never_exceeded_or_met_by_silently_dropping_tools(serve):
    _, model = serve("openai", [])
    tools = [ToolSpec(f"t{n}", "", {}) for n in range(model.max_tools + 1)]
    model.chat("", tools[:-1])
    with pytest.raises(ModelError, match="at most 128 tools"):
        model.chat("", tools)


def test_events_are_the_same_however_the_stream_is_cut():
    rng = random.Random(7)
    for _ in range(300):
        end = rng.choice([b"\n", b"\r\n"])
        events = [rng.choice(["☃\u2028x", "data: y", '{"a":\n1}']).encode() for _ in range(4)]
        blocks = [b": ping" + end + b"data:" + e.replace(b"\n", end + b"data:") for e in events]
        stream = (end * 2).join(blocks) + end * rng.randrange(3)
        cuts = [0, *sorted(rng.choices(range(len(stream)), k=rng.randrange(30))), len(stream)]
        splitter = sse.EventSplitter()
        got = [e for a, b in pairwise(cuts) for e in splitter.feed(stream[a:b])]
        assert [e.replace(b"\r", b"") for e in got + splitter.close()] == events


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(sse, "LARGEST_EVENT", 100)
    splitter = sse.EventSplitter()
    assert all(splitter.feed(b"data: fine\n\n") for _ in range(50))
    with pytest.raises(Failure, match="an event of over"):
        for _ in range(50):
            splitter.feed(b"data: more\n")


@pytest.mark.parametrize(
    "endless",
    [Reply("x" * 2000), Reply(reasoning="x" * 2000), Reply(calls=[("file_read", "x" * 2000)])],
)
async def test_a_reply_that_goes_on_and_on_is_stopped(serve, provider, monkeypatch, endless):
    monkeypatch.setattr(reader, "LONGEST_REPLY", 1000)
    server, model = serve(provider, [endless] * 2)
    with pytest.raises(ModelError, match="went on past 1,000 characters"):
        await ask(model)
    assert len(server.requests) == 1


@pytest.mark.parametrize("filler", [b": ping\n\n", b"data: null\n\n", b"\n"])
async def test_a_stream_that_never_ends_is_stopped(serve, monkeypatch, filler):
    def slowly():
        while not time.sleep(0.01):
            yield filler

    monkeypatch.setattr(reader, "LONGEST_STREAM", 2**20)
    with pytest.raises(ModelError, match="stream went on past 1 MB"):
        await ask(serve("openai", [Raw(repeat(filler * 5000))])[1])
    monkeypatch.setenv("REMIT_MODEL_TOTAL_TIMEOUT", "0.2")
    with pytest.raises(ModelError, match=r"took over 0\.2 seconds .*REMIT_MODEL_TOTAL_TIMEOUT"):
        await ask(serve("openai", [Raw(slowly())])[1])


async def test_a_window_that_fills_before_the_answer_is_a_full_window(serve):
    full = Raw({"content": [], "stop_reason": "model_context_window_exceeded"})
    with pytest.raises(ContextOverflow):
        await ask(serve("anthropic", [full])[1])


EXIT_WHILE_WAKING = """
import asyncio, time
from remit.core.events import discard
from remit.core.folders import default_folders
from remit.core.settings import Settings
from remit.models import open_model

class Loop(asyncio.SelectorEventLoop):
    def call_soon_threadsafe(self, *arguments, **options):
        super().call_soon_threadsafe(*arguments, **options)
        # As when a busy machine parks the HTTP thread just after it woke the loop.
        time.sleep(0.2)

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.4)

chat = open_model("openai:x", Settings(folders=default_folders())).chat("", [])
print(Loop().run_until_complete(chat.reply([], discard)).text)
time.slow = SlowExit()
"""


def test_python_exits_cleanly_right_after_a_reply():
    with ModelServer(["Bye."]) as server:
        command = [sys.executable, "-c", EXIT_WHILE_WAKING]
        done = subprocess.run(command, env=os.environ | server.env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Bye.\n", "")


async def test_a_cancellation_is_never_lost_in_a_fast_stream(serve):
    _, model = serve("openai", ["word " * 50] * 30)

    def cancel_once(event):
        if not asyncio.current_task().cancelling():
            # Lets the next chunk arrive, so that the read has both to choose from.
            asyncio.get_running_loop().call_soon(time.sleep, 0.005)
            asyncio.current_task().cancel()

    for _ in range(30):
        with pytest.raises(asyncio.CancelledError):
            await asyncio.create_task(ask(model, cancel_once))
