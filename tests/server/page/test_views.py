"""Signing in, profiles, sessions, and what a timeline shows."""

import asyncio
import time

import pytest

from remit import Profile
from remit.core.messages import AssistantMessage, Text, ToolCall, ToolMessage, Usage, UserMessage
from remit.testing import call
from tests.server.helpers import OWNER, require_sandbox
from tests.support import write

pytestmark = pytest.mark.slow
PLAIN = Profile("plain", tools=[])


async def chat(http, message):
    return (await http.post("/chat", json={"message": message})).json()["session_id"]


async def test_signing_in_shows_profiles_against_tools(serve, tab):
    http = await serve()
    await tab.goto(str(http.base_url))
    await tab.get_by_label("Token").fill("wrong")
    await tab.press("Sign in")
    await tab.sees("That token is not valid.")
    await tab.check("sign-in")
    await tab.get_by_label("Token").fill(OWNER)
    await tab.press("Sign in")
    await tab.locator("table").wait_for()
    await tab.reload()
    await tab.locator("table").wait_for()
    widths = await tab.locator("thead .cost span").evaluate_all("a => a.map(b => b.offsetWidth)")
    assert widths[0] > widths[-1] > 0
    await tab.get_by_label("Filter tools").fill("file_w")
    await tab.button("file_write in code: granted").wait_for()
    await tab.button("file_write in chat: absent").wait_for()
    await tab.check("profiles")
    await tab.use(tab.get_by_role("link", name="explorer", exact=True))
    await tab.idle()
    assert await tab.locator("#profile").input_value() == "explorer"
    await tab.press("Sign out")
    await tab.get_by_label("Token").wait_for()
    assert all(address.startswith(str(http.base_url)) for address in tab.addresses)


async def test_a_cell_gives_the_rule_and_its_line(serve, tab, workspace):
    lines = ['name = "reader"', 'description = "Reads"', 'tools = ["read", "save"]', "[behavior]"]
    path = write(workspace / "reader.toml", "\n".join([*lines, "read_only = true"]))
    await tab.open(await serve([], [path, "code"]), "#/profiles")
    await tab.press("file_write in reader: removed")
    await tab.sees(f"Rule read_only, in {path}:5")
    await tab.check("why")
    assert await tab.locator("#why").evaluate("why => why.scrollWidth <= why.clientWidth")
    for name in ("shell_exec", "web_fetch"):
        await tab.get_by_label("Filter tools").fill(name)
        for key in ("Tab", "Tab", "Tab", "ArrowRight", "Enter"):
            await tab.keyboard.press(key)
        await tab.sees(f"reader lacks {name}")
        await tab.sees(f"Rule tools, in {path}:3")


async def test_a_timeline_shows_diffs_output_the_plan_refusals_and_cost(serve, tab, workspace):
    require_sandbox()
    write(workspace / "app.py", "limit = 1\n")
    todos = [{"text": "Raise the limit", "status": "done"}, {"text": "Test", "status": "pending"}]
    calls = [call("todo_write", todos=todos), call("file_edit", path="app.py", old="1", new="2")]
    calls += [call("shell_exec", command="cat app.py; false"), call("web_fetch", url="x")]
    calls += [call("agent_spawn", agent_id="a", prompt="Check."), call("agent_wait", agent_id="a")]

    def step(request):
        if request.history[0].text == "Check.":
            return AssistantMessage("It is fine.", usage=Usage(400, 100, cost=0.5))
        if request.results:
            return AssistantMessage("Raised.", usage=Usage(900, 100, cost=0.25))
        numbered = (ToolCall(str(n), each.name, each.arguments) for n, each in enumerate(calls))
        return AssistantMessage(calls=tuple(numbered), usage=Usage(cost=0))

    profile = Profile("dev", tools=["read", "file_edit", "shell", "todo_write", "subagent"])
    await tab.open(await serve([step] * 3, [profile]))
    await tab.send("Raise the limit.")
    for _ in ("live", "stored"):
        await tab.sees("1,500 tokens · $0.75")
        await tab.use(tab.locator("summary", has_text="file_edit"))
        assert await tab.texts(".call .deleted, .call .added") == ["-1\n", "+2\n"]
        assert await tab.texts(".plan li") == ["Done\nRaise the limit", "To do\nTest"]
        assert "limit = 2" in (await tab.texts(".failed pre"))[1]
        assert "refused by tools" in await tab.locator(".refused").inner_text()
        await tab.check("timeline")
        await tab.use(tab.locator(".subagent > summary"))
        await tab.locator(".subagent").get_by_text("It is fine.").wait_for()
        await tab.reload()


async def test_sessions_have_search_addresses_and_no_row_twice(serve, tab, new_tab):
    http = await serve(["The walrus is asleep.", *["Noted."] * 60], [PLAIN])
    first = await chat(http, "About the zoo")
    for number in range(51):
        await chat(http, f"Note {number}")
    await tab.open(http, "#/sessions")
    await tab.button("Older sessions").wait_for()
    await chat(http, "Newer than the list")
    await tab.press("Older sessions")
    await tab.sees("About the zoo")
    rows = await tab.texts("#session-list a > :first-child")
    assert len(rows) == len(set(rows)) == 52
    await tab.get_by_label("Search sessions").fill("walrus")
    await tab.sees("The walrus is asleep.")
    await tab.check("sessions")
    await tab.visit("About the zoo")
    await tab.idle()
    assert tab.url.endswith(f"#/chat/{first}")

    bookmark = await new_tab()
    await bookmark.goto(tab.url)
    await bookmark.get_by_label("Token").fill(OWNER)
    await bookmark.press("Sign in")
    await bookmark.sees("The walrus is asleep.")
    bookmark.on("dialog", lambda dialog: dialog.accept())
    await bookmark.press("Delete")
    await bookmark.sees("Newer than the list")
    await tab.go_back()
    await tab.sees("No session matches.")
    assert await tab.get_by_label("Search sessions").input_value() == "walrus"


async def test_an_attached_image_survives_a_reload_and_reaches_the_model(serve, tab):
    http = await serve(["Seen."], [PLAIN])
    await tab.open(http)
    image = {"name": "a.gif", "mimeType": "image/gif", "buffer": b"GIF89a"}
    await tab.locator("#images").set_input_files([image])
    await tab.sees("Remove 1 image")
    await tab.reload()
    await tab.send("Look.")
    await tab.sees("Seen.")
    assert http.model.requests[0].history[0].content[1].data == b"GIF89a"
    assert await tab.texts("#attached") == [""]


async def test_a_long_session_opens_and_streams_like_a_short_one(serve, tab, slowly):
    http = await serve(["Hello."], [PLAIN])
    http.model.context_window = 10**9
    session_id = await chat(http, "Begin.")
    for turn in range(2000):
        for entry in (
            UserMessage((Text(f"Question {turn}"),)),
            AssistantMessage(calls=(ToolCall("c", "file_read", '{"path": "a"}'),)),
            ToolMessage("c", "file_read", (Text("a line of the file\n" * 40),)),
            AssistantMessage(f"**Answer {turn}**\n\n- with\n- a list\n\n```\nand code\n```"),
        ):
            await http.host.app.store.append("local", session_id, entry)
    await tab.open(http, "#/sessions")
    tools = await tab.context.new_cdp_session(tab._page)
    await tools.send("Performance.enable", {"timeDomain": "threadTicks"})
    began, used = time.perf_counter(), time.process_time()
    await tab.goto(f"{http.base_url}/#/chat/{session_id}")
    await tab.locator("strong", has_text="Answer 1999").wait_for()
    took, used = time.perf_counter() - began, time.process_time() - used
    metrics = (await tools.send("Performance.getMetrics"))["metrics"]
    [drawing] = (each["value"] for each in metrics if each["name"] == "TaskDuration")
    print(f"Opened in {took:.2f} s. CPU: host {used:.2f} s, page {drawing:.2f} s")
    # Times vary with the machine's load. They follow from the size of the page, which does not.
    assert await tab.locator("#log *").count() < 2000

    say = slowly()
    await tab.send("More.")
    await tab.sees("Running")
    await tab.evaluate("""() => {
        window.gaps = [];
        const note = (last) => requestAnimationFrame((now) => (gaps.push(now - last), note(now)));
        requestAnimationFrame(note);
    }""")
    for number in range(300):
        say(f"word {number}" + ("\n\n" if number % 10 == 0 else " "))
        await asyncio.sleep(0.005)
    say(None)
    await tab.idle()
    gaps = sorted(await tab.evaluate("gaps"))
    print(f"Frames: median {gaps[len(gaps) // 2]:.0f} ms, longest {gaps[-1]:.0f} ms")
    await tab.sees("word 299")
    await tab.wait_for_function(
        "() => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 2"
    )
    assert sum(address.endswith("/markdown") for address in tab.addresses) < 150
    await tab.press("Show earlier messages")
    await tab.sees("Answer 1940")
    assert await tab.texts("strong") == [f"Answer {turn}" for turn in range(1940, 2000)]


async def test_a_runs_changes_are_shown_undone_and_redone(serve, tab, workspace):
    require_sandbox()
    one, two = (write(workspace / name, "old\n") for name in ("one", "two"))
    steps = [call("shell_exec", command="echo new | tee one two"), "Changed."]
    await tab.open(await serve(steps, [Profile("dev", tools=["shell"])]))
    await tab.send("Change them.")
    await tab.use(tab.get_by_text("Changed: 2 files"))
    await tab.locator("#changes .added").first.wait_for()
    assert await tab.texts("#changes :is(.deleted, .added)") == ["-old\n", "+new\n"] * 2
    await tab.check("changes")
    two.write_text("mine\n")
    await tab.press("Undo")
    await tab.sees("Left alone: two")
    assert (one.read_text(), two.read_text()) == ("old\n", "mine\n")
    await tab.press("Overwrite those too")
    await tab.locator(".change:focus", has_text="Undone: 2 files").wait_for()
    assert two.read_text() == "old\n"
    await tab.reload()
    await tab.press("Redo")
    await tab.sees("Changed: 2 files")
    assert (one.read_text(), two.read_text()) == ("new\n", "mine\n")


async def test_the_audit_record_has_filters_and_pages(serve, tab):
    calls = [call("file_read", path=f"file-{number}") for number in range(55)]
    steps = [call("shell_exec", command="ls"), calls, "Done."]
    http = await serve(steps, [Profile("reader", tools=["read"])])
    await chat(http, "Look around.")
    await tab.open(http, "#/audit")
    await tab.press("Older records")
    await tab.sees("shell_exec")
    assert len(await tab.texts("#audit-list li")) == 56
    await tab.check("audit")
    await tab.get_by_label("Decision").select_option("refused")
    await tab.reload()
    await tab.use(tab.get_by_text("refused by tools"))
    assert len(await tab.texts("#audit-list li")) == 1
    await tab.use(tab.locator("#audit-list a"))
    await tab.sees("Look around.")
    await tab.go_back()
    await tab.get_by_label("Tool", exact=True).fill("file_*")
    await tab.sees("No record matches.")
