"""The official client talks to the host."""

import asyncio

import openai
import pytest

from remit import Image, ModelError, Profile
from remit.core.messages import AssistantMessage, Usage
from remit.testing import call
from tests.server.helpers import OWNER

HELLO = [{"role": "user", "content": "Hello"}]
WRITER = Profile("writer", tools=["save"])


def connect(http, key=OWNER):
    return openai.AsyncOpenAI(
        base_url=f"{http.base_url}/v1", api_key=key, _strict_response_validation=True
    )


async def test_a_completion_has_the_clients_history_and_the_profiles_tools(serve):
    http = await serve([call("file_list"), AssistantMessage("Empty.", usage=Usage(30, 4, 10))])
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}}
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    messages += [{"role": "assistant", "content": "Hi."}]
    messages += [{"role": "user", "content": [{"type": "text", "text": "Files?"}, image]}]
    async with connect(http) as client:
        assert "explorer" in [model.id async for model in client.models.list()]
        assert (await client.models.retrieve("chat")).id == "chat"
        done = await client.chat.completions.create(model="explorer", messages=messages, top_p=1)
    assert (done.choices[0].message.content, done.usage.total_tokens) == ("Empty.", 34)
    sent = http.model.requests[0]
    assert sent.system.endswith("Be brief.")
    assert [message.text for message in sent.history] == ["Hello", "Hi.", "Files?"]
    assert sent.history[-1].content[1] == Image(b"PNG")


async def test_a_streamed_completion(serve):
    looking = AssistantMessage("Looking.", (call("file_list"),))
    http = await serve([looking, AssistantMessage("Empty.", usage=Usage(30, 4))])
    options = {"model": "explorer", "messages": HELLO, "stream_options": {"include_usage": True}}
    async with connect(http) as client, client.chat.completions.stream(**options) as chunks:
        done = await chunks.get_final_completion()
    assert done.choices[0].message.content == "Looking.\n\nEmpty."
    assert (done.choices[0].finish_reason, done.usage.total_tokens) == ("stop", 34)


async def test_errors_are_the_clients_own_and_a_failed_run_is_not_sent_again(serve):
    http = await serve([ModelError("Overloaded."), ModelError("Still overloaded.")])
    remote = [{"type": "image_url", "image_url": {"url": f"{http.base_url}/a.png"}}]
    async with connect(http) as client, connect(http, "wrong") as stranger:
        create = client.chat.completions.create
        with pytest.raises(openai.AuthenticationError):
            await stranger.models.list()
        with pytest.raises(openai.NotFoundError, match="explorer"):
            await create(model="explorr", messages=HELLO, stream=True)
        with pytest.raises(openai.BadRequestError, match="tools"):
            await create(model="chat", messages=HELLO, tools=[{"type": "function"}])
        with pytest.raises(openai.BadRequestError, match="base64"):
            await create(model="chat", messages=[{"role": "user", "content": remote}])
        with pytest.raises(openai.InternalServerError, match="Overloaded"):
            await create(model="chat", messages=HELLO)
        with pytest.raises(openai.APIError, match="Still overloaded"):
            [chunk async for chunk in await create(model="chat", messages=HELLO, stream=True)]


async def test_a_fault_after_a_write_is_not_sent_again(serve):
    http = await serve([call("file_write", path="a", content="x"), KeyError("a fault"), "Again."])
    async with connect(http) as client:
        with pytest.raises(openai.InternalServerError):
            await client.chat.completions.create(model="code", messages=HELLO)
    assert len(http.model.requests) == 2


async def test_a_reply_that_was_cut_short_says_so(serve):
    http = await serve([AssistantMessage("Half", cut_short=True)] * 2)
    async with connect(http) as client:
        create = client.chat.completions.create
        whole = await create(model="chat", messages=HELLO)
        chunks = [chunk async for chunk in await create(model="chat", messages=HELLO, stream=True)]
    assert [each.choices[0].finish_reason for each in (whole, chunks[-1])] == ["length"] * 2


async def test_a_resend_goes_on_from_where_the_first_attempt_stopped(serve, pause):
    write = call("file_write", path="a", content="x")
    http = await serve([write, pause, lambda request: request.results[0].text], [WRITER])
    messages = [*HELLO, {"role": "assistant", "content": "Hi."}, *HELLO]
    async with connect(http) as client:
        done = await client.chat.completions.create(model="writer", messages=messages, timeout=2)
    assert done.choices[0].message.content.startswith("Created a")
    assert [len(request.history) for request in http.model.requests] == [3, 5, 5]
    assert len((await http.get("/sessions")).json()) == 1


async def ask(http, resends, **headers):
    body = {"model": "writer", "messages": HELLO}
    headers["x-stainless-retry-count"] = resends
    answer = await http.post("/v1/chat/completions", json=body, headers=headers)
    return answer.json()["choices"][0]["message"]["content"] if answer.is_success else answer


async def test_only_a_resend_with_its_key_gets_an_answer_that_was_already_made(serve):
    steps = [call("file_list"), "One.", "Two.", "Three.", "Four."]
    http = await serve(steps, [Profile("writer", tools=["read"])])
    assert [await ask(http, resends) for resends in "01"] == ["One.", "Two."]
    keyed = [
        await ask(http, resends, **{"Idempotency-Key": key}) for resends, key in ("0a", "1a", "1b")
    ]
    assert keyed == ["Three.", "Three.", "Four."]


async def test_a_resend_does_not_take_the_answer_of_an_identical_request(serve, pause):
    http = await serve([pause, "Its own."], [WRITER])
    other = asyncio.create_task(ask(http, "0"))
    await pause.reached.wait()
    resend = asyncio.create_task(ask(http, "1"))
    await asyncio.sleep(0.1)
    pause.release.set()
    assert [await other, await resend] == ["Released.", "Its own."]


async def test_a_resend_that_might_repeat_a_write_is_refused(serve):
    http = await serve([call("file_write", path="a", content="x"), "Written."], [WRITER])
    assert await ask(http, "0") == "Written."
    refused = await ask(http, "1")
    assert (refused.status_code, refused.headers["x-should-retry"]) == (409, "false")
    assert "Idempotency-Key" in refused.text
    assert len(http.model.requests) == 2


async def test_a_run_that_a_budget_stops_ends_for_length_and_says_why(serve):
    http = await serve([call("file_list")] * 2, [Profile("brief", tools=["read"], max_turns=1)])
    async with connect(http) as client:
        whole = await client.chat.completions.create(model="brief", messages=HELLO)
        chunks = await client.chat.completions.create(model="brief", messages=HELLO, stream=True)
        *_, said, last = [chunk.choices[0] async for chunk in chunks]
    assert (whole.choices[0].finish_reason, last.finish_reason) == ("length", "length")
    assert "max_turns" in said.delta.content == whole.choices[0].message.content
