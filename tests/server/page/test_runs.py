"""A run, from the page: approvals, reloads, stops and failures."""

import asyncio

import pytest

from remit import ModelError, Profile
from remit.core.messages import AssistantMessage
from remit.server import Limits
from remit.testing import call
from tests.support import write

pytestmark = pytest.mark.slow
TOOLS = ["read", "save", "file_delete", "ask_user", "subagent"]
CAREFUL = Profile(
    "careful", "Asks before it writes", tools=TOOLS, behavior={"confirm_writes": True}
)
WRITE = call("file_write", path="made.txt", content="x\n")
MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"


@pytest.mark.parametrize("gap", [0.05, 0.4])
async def test_a_double_click_approves_one_call(serve, tab, workspace, gap):
    files = [write(workspace / name, "kept\n") for name in "ab"]
    deletions = tuple(call("file_delete", path=name) for name in "ab")
    http = await serve([AssistantMessage("Long.\n\n" * 60, deletions), "Done."], [CAREFUL])
    await tab.open(http)
    await tab.send("Delete.")
    # A trial click would wait too, but it may scroll.
    await tab.locator(".markdown p").first.wait_for()
    await tab.locator(".asking fieldset:enabled").wait_for()
    box = await tab.button("Allow").bounding_box()
    place = box["x"] + 9, box["y"] + 9
    click = tab.touchscreen.tap if tab.screen == "phone" else tab.mouse.click
    await click(*place)
    await asyncio.sleep(gap)
    await click(*place)
    await tab.sees("Allowed")
    await tab.locator(".asking fieldset:enabled").wait_for()
    # The second request does come under the pointer.
    assert await tab.button("Allow").bounding_box() == pytest.approx(box, abs=2)
    assert [file.exists() for file in files] == [False, True]
    await tab.press("Deny")
    await tab.sees("Denied")
    await tab.idle()
    assert files[1].exists()


async def test_no_part_of_a_long_request_can_be_missed(serve, tab, workspace):
    writing = call("file_write", path="made.txt", content="first" + "\n" * 80 + "last\n")
    await tab.open(await serve([writing, "Done."], [CAREFUL]))
    await tab.send("Write.")
    await tab.locator(".asking fieldset:enabled").wait_for()

    async def in_view(control):
        box, view = await control.bounding_box(), await tab.locator("#scroller").bounding_box()
        return view["y"] <= box["y"] < view["y"] + view["height"]

    first, last = (tab.locator(".asking").get_by_text(text) for text in ("+first", "+last"))
    assert [await in_view(each) for each in (first, tab.button("Allow"))] == [True, False]
    await tab.button("Allow").evaluate("allow => allow.scrollIntoView({ block: 'end' })")
    assert await in_view(last)
    await tab.press("Allow")
    await tab.sees("Done.")


async def test_a_reload_keeps_the_chat_profile_draft_and_approval(
    serve, tab, new_tab, slowly, workspace
):
    http = await serve([WRITE, "Written."], ["default", CAREFUL])
    say = slowly()
    await tab.open(http)
    await tab.get_by_label("Profile", exact=True).select_option("careful")
    await tab.reload()
    await tab.send("Talk.")
    say("First half")
    await tab.sees("First half")
    await tab.locator("#message").fill("Write.")
    await tab.reload()
    await tab.sees("Running")
    for piece in (" and second.", None):
        say(piece)
    await tab.sees("First half and second.")
    await tab.press("Send")
    await tab.sees("Allow tool::file_write?")
    await tab.locator("#message").fill("A draft")
    await tab.reload()
    await tab.button("Allow").click(trial=True)
    await tab.check("approval")
    assert await tab.texts(".user, .markdown") == ["Talk.", "First half and second.", "Write."]
    values = [await tab.locator(field).input_value() for field in ("#profile", "#message")]
    assert values == ["careful", "A draft"]

    other = await new_tab()
    await other.open(http, "#" + tab.url.partition("#")[2])
    await other.press("Allow")
    await tab.bring_to_front()
    await tab.sees("Written.")
    assert (await tab.texts(".outcome"), (workspace / "made.txt").exists()) == (["Allowed"], True)


async def test_a_stopped_answer_is_kept_and_marked(serve, tab, slowly):
    http = await serve(["The rest."], [CAREFUL])
    slowly()("Half of it")
    await tab.open(http)
    await tab.idle()
    send = await tab.button("Send").bounding_box()
    await tab.send("Talk.")
    await tab.sees("Half of it")
    stop = await tab.button("Stop").bounding_box()
    assert stop["x"] + stop["width"] < send["x"]
    await tab.press("Stop")
    await tab.sees("Stopped")
    await tab.visit("Sessions")
    await tab.visit("Talk.")
    await tab.button("Retry").wait_for()
    await tab.check("stopped")
    assert await tab.texts(".markdown, .stopped") == ["Half of it", "Stopped"]
    await tab.send("Go on.")
    await tab.sees("The rest.")
    assert [each.text for each in http.model.requests[0].history] == [
        "Talk.",
        "Half of it",
        "Go on.",
    ]


async def test_a_run_goes_on_behind_another_chat(serve, tab, pause):
    http = await serve([pause, "Second answer."], [CAREFUL])
    await tab.open(http)
    await tab.send("First.")
    await tab.sees("Running")
    await pause.reached.wait()
    await tab.press("New chat")
    await tab.locator(".user").wait_for(state="detached")
    await tab.send("Second.")
    await tab.sees("Second answer.")
    await tab.go_back()
    await tab.sees("First.")
    await tab.sees("Running")
    pause.release.set()
    await tab.sees("Released.")
    assert await tab.texts(".user, .markdown") == ["First.", "Released."]


async def test_markdown_is_rendered_and_html_stays_text(serve, tab):
    code = "def f(x):\n    return x < 1\n"
    text = f"## Findings\n\n- one\n- **two**\n\n```python\n{code}```\n\n{MARKUP}\n\n"
    http = await serve(iter(lambda: text, None), [CAREFUL])
    text += f"| a | b |\n|---|--:|\n| 1 | 2 |\n\n![shot]({http.base_url}/a.png) [x](javascript:f())"
    await tab.context.grant_permissions(["clipboard-read"])
    await tab.open(http)
    await tab.send(MARKUP)
    for _ in ("live", "stored"):
        await tab.get_by_role("heading", name="Findings").wait_for()
        await tab.idle()
        assert await tab.texts(".markdown li, .markdown td") == ["one", "two", "1", "2"]
        style = await tab.locator("td").last.evaluate("cell => getComputedStyle(cell).textAlign")
        assert style.endswith("right")
        assert (await tab.locator("#log").inner_text()).count(MARKUP) == 2
        assert await tab.locator("main img, main script, [href^=javascript]").count() == 0
        for name, copied in (("Copy code", code), ("Copy", text)):
            await tab.press(name)
            assert await tab.evaluate("navigator.clipboard.readText()") == copied
        await tab.check("markdown")
        await tab.reload()
    assert not any(address.endswith(".png") for address in tab.addresses)


async def test_a_failure_names_its_cause_keeps_the_message_and_offers_a_retry(serve, tab):
    http = await serve([ModelError("The model is overloaded."), "At last."], [CAREFUL])
    await tab.open(http)
    await tab.idle()
    await tab.context.set_offline(True)
    await tab.send("Hello.")
    await tab.sees("Cannot reach the server")
    await tab.check("unreachable")
    assert await tab.locator("#message").input_value() == "Hello."
    await tab.context.set_offline(False)
    await tab.press("Retry")
    await tab.sees("The model is overloaded.")
    await tab.reload()
    await tab.sees("The model is overloaded.")
    await tab.press("Retry")
    await tab.sees("At last.")
    assert [[each.text for each in sent.history] for sent in http.model.requests] == [
        ["Hello."]
    ] * 2
    assert await tab.texts(".user") == ["Hello."]


async def test_a_broken_stream_is_joined_again(serve, tab, slowly, monkeypatch):
    from remit.server.api import Api

    http = await serve([], [CAREFUL])
    say, read = slowly(), Api._read

    async def lost_once(*given):
        monkeypatch.setattr(Api, "_read", read)

    monkeypatch.setattr(Api, "_read", lost_once)
    await tab.open(http)
    await tab.send("Talk.")
    say("Before")
    await tab.sees("connection to the server is lost")
    await tab.sees("Running")
    for piece in (" and after.", None):
        say(piece)
    await tab.sees("Before and after.")
    assert await tab.texts(".user, .markdown") == ["Talk.", "Before and after."]


async def test_an_approval_that_expires_is_not_the_users_no(serve, tab):
    http = await serve([WRITE, "Gave up."], [CAREFUL], limits=Limits(answer_seconds=0.3))
    await tab.open(http)
    await tab.send("Write.")
    await tab.sees("Expired with no answer")
    await tab.sees("Gave up.")
    await tab.reload()
    await tab.sees("the request expired")
    assert "said no" not in await tab.locator("#log").inner_text()


async def test_the_keyboard_alone_gets_through_a_run(serve, tab, workspace):
    asking = call("ask_user", question=MARKUP, options=["Red", "Blue"])
    http = await serve([WRITE, asking, lambda request: request.results[1].text + "!"], [CAREFUL])

    async def reach(name, key="Tab"):
        for _ in range(20):
            if await tab.evaluate("document.activeElement.textContent") == name:
                return await tab.keyboard.press("Enter")
            await tab.keyboard.press(key)
        raise AssertionError(f"{key} does not reach {name}.")

    await tab.open(http)
    await tab.idle()
    if tab.screen == "phone":
        await tab.keyboard.press("Tab")
    await tab.keyboard.type("Go.")
    await reach("Send")
    for answer in ("Allow", "Blue"):
        await tab.locator(".asking:focus fieldset:enabled").wait_for()
        # Enter alone answers nothing.
        await tab.keyboard.press("Enter")
        assert (workspace / "made.txt").exists() == (answer == "Blue")
        await reach(answer)
    await tab.sees("Blue!")
    await tab.locator("#scroller:focus" if tab.screen == "phone" else "#message:focus").wait_for()
    await reach("Sessions", "Shift+Tab")
    await tab.locator("#session-list a").wait_for()
    await reach(await tab.locator("#session-list a").text_content())
    await tab.sees("Blue!")
