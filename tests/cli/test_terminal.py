"""The chat, on a real pseudo-terminal."""

import json
import re

import pytest

from remit.core.events import Approval
from remit.interactive.always import lasting_change
from tests.cli.pseudo_terminal import Terminal
from tests.model_server import ModelServer, Reply
from tests.support import profile_text, require_backend, write

READY = "of context"
PLAN = [{"text": "Fix add", "status": "in_progress"}, {"text": "Test", "status": "pending"}]
EDIT = ("file_edit", {"path": "calc.py", "old": "a - b", "new": "a + b"})
SLOW = "seq 100 140; until [ -e go ]; do sleep .05; done; echo ended"


def said(request):
    return json.dumps(request["messages"][1:])


@pytest.mark.parametrize(("columns", "colour"), [(80, True), (40, True), (80, False)])
def test_the_terminal_shows_the_work_and_takes_steering(workspace, columns, colour):
    require_backend("bubblewrap")
    write(workspace / "calc.py", "def add(a, b):\n    return a - b\n")
    steps = [
        [("todo_write", {"todos": PLAN}), EDIT, ("shell_exec", {"command": SLOW})],
        "It is **fixed** as List<String> &#27;[2J.",
    ]
    with ModelServer(steps) as server:
        env = server.env | ({} if colour else {"NO_COLOR": "1"})
        with Terminal("-p", "developer", env=env, columns=columns) as terminal:
            terminal.wait_for(READY)
            terminal.enter("Fix it.", "139 140")
            assert "ended\n" not in terminal.text.partition("139")[2]
            terminal.enter("Be brief.", "Queued")
            write(workspace / "go", "")
            terminal.wait_for("tokens in")
            for text in ("[>] Fix add", "[ ] Test", "more lines (Ctrl-O)", "List<String> &#27;"):
                terminal.wait_for(text)
            assert "  120\n" not in terminal.text
            terminal.press("\x0f")
            terminal.wait_for("119 120 121")
            terminal.enter("/diff", "diff --git")
            terminal.wait_until(lambda: terminal.text.endswith("\n>"))
            assert re.search(r"\ndeveloper · .*\d% of context.*\n>$", terminal.text)
            assert terminal.text.count(READY) == 1
            assert "Working" not in terminal.text
            colours = [terminal.colour_of(t) for t in ("-    return a - b", "+    return a + b")]
            assert colours == (["red", "green"] if colour else ["default"] * 2)
            assert colour or not re.search(rb"\x1b\[(\d+;)*[349][0-8][;m]", terminal.raw)
            terminal.enter("/undo", "Undid")
            terminal.enter("/clear", "new session.")
            terminal.enter("/redo", "no run yet")
            assert terminal.leave() == 0
    assert "a - b" in (workspace / "calc.py").read_text()
    assert server.requests[1]["messages"][-1]["content"] == "Be brief."


def test_approvals(workspace):
    write(workspace / "p.md", profile_text("p", "tools: [save]\nbehavior: {confirm_writes: true}"))
    a, b, c, d, e = ([("file_write", {"path": name, "content": "hello\n"})] for name in "abcde")
    with (
        ModelServer([a, b, c, d, e, "Saved."]) as server,
        Terminal("-p", "p.md", env=server.env) as terminal,
    ):

        def asked(times):
            terminal.wait_for("Allow?", times)
            terminal.wait_until(lambda: terminal.text.endswith("Allow?"))

        terminal.wait_for(READY)
        # The `y` is typed before the question, and so is no answer to it.
        terminal.press("Save.\ry")
        asked(1)
        assert "+hello" in terminal.text
        terminal.enter("no, call it b")
        asked(2)
        terminal.enter("y")
        asked(3)
        terminal.press("\x03")
        terminal.wait_for("Stopped.")
        terminal.wait_until(lambda: terminal.text.endswith("> y"))
        terminal.enter("es, go on")
        terminal.wait_for("Write d")
        asked(3)
        terminal.enter("a", "confirm_writes: false", "Saved.")
        assert terminal.leave() == 0
    assert sorted(path.name for path in workspace.iterdir()) == ["b", "d", "e", "p.md"]
    assert "the user said no: call it b" in said(server.requests[1])


def test_commands_attachments_and_continuing(workspace):
    write(workspace / "notes/plan.txt", "ATTACHED\n")
    write(workspace / "private.txt", "HIDDEN\n")
    write(workspace / "p.md", profile_text("p", "tools: [read]\npaths: {hide: [private.txt]}"))
    steps = ["word " * 1500 + "One.", "Two.", "SUMMARY", "Three.", "Four.", "Five.", "Six."]
    with ModelServer(steps) as server:
        with Terminal("-p", "p.md", env=server.env, rows=300) as terminal:
            terminal.wait_for(READY)
            terminal.enter("/help", "/compact", "Ctrl-O")
            terminal.enter("/comapct", "Did you mean '/compact'?")
            terminal.press("See @private.txt @property @notes/pl")
            terminal.wait_for("@notes/plan.txt")
            terminal.press("\t")
            terminal.wait_for("@property @notes/plan.txt")
            terminal.enter(" now", "One.", "tokens in")
            terminal.enter("/profile nope", "Error: ")
            terminal.enter("/profile explorer", "The profile is explorer.")
            terminal.enter("/model openai:other", "explorer · openai:other")
            terminal.enter("/etc/hosts is what?", "Two.")
            terminal.wait_for("tokens in", 2)
            terminal.enter("/compact", "Summarising")
            terminal.wait_for("tokens in", 3)
            terminal.enter("/cost", "300 tokens in (120 cached), 30 out.")
            terminal.enter("Third", "Three.")
            terminal.enter("/clear", "new session.")
            terminal.enter("Fourth", "Four.")
            terminal.enter("/resume", "/resume NUMBER")
            terminal.enter("/resume 2", "Resumed session")
            terminal.enter("Fifth", "Five.")
            assert terminal.leave() == 0
        with Terminal("-c", "Sixth", env=server.env) as terminal:
            terminal.wait_for("Six.")
            assert terminal.process.wait(60) == 0
    first, second, _, third, fourth, fifth, sixth = map(said, server.requests)
    assert ("ATTACHED" in first, "HIDDEN" in first, "comapct" in first) == (True, False, False)
    assert "One." in second
    assert server.requests[1]["model"] == "other"
    assert ("SUMMARY" in third, "word word" in third) == (True, False)
    assert "Three." not in fourth
    assert ("Three." in fifth, "Four." in fifth) == (True, False)
    assert "Five." in sixth


def test_one_prompt_asks_on_the_terminal(workspace):
    write(workspace / "p.md", profile_text("p", "tools: [save]\nbehavior: {confirm_writes: true}"))
    with (
        ModelServer([[("file_write", {"path": "a", "content": "hello\n"})], "Saved."]) as server,
        Terminal("-p", "p.md", "Save a.", env=server.env, columns=40) as terminal,
    ):
        terminal.wait_for("Allow?")
        terminal.enter("y", "Saved.")
        assert terminal.process.wait(60) == 0
    assert (workspace / "a").exists()


def test_there_is_nothing_to_continue(cli):
    done = cli("--continue", "Go on.")
    assert (done.returncode, "none to continue" in done.stderr) == (2, True)


async def test_the_line_that_always_offers_settles_that_call_and_no_other(gate):
    asked = []
    rule = {"ask": "tool::file_write"}
    before = await gate(rules=[rule], approver=asked.append)
    await before.invoke("file_write", {"path": "a*", "content": ""})
    unless = json.loads(lasting_change(asked[0]).partition("unless: ")[2])
    after = await gate(rules=[rule | {"unless": unless}])
    decisions = [await after.decide("file_write", {"path": p, "content": ""}) for p in ("a*", "ab")]
    assert [each.outcome for each in decisions] == ["allow", "ask"]


def test_the_policys_questions_are_never_settled_for_good():
    assert not lasting_change(Approval("1", "t", {}, "", "confirm_writes", "", policy=True))


def test_a_chat_that_stores_nothing_changes_profile_and_ends_on_a_signal(workspace, home):
    write(home / ".config/remit/config.toml", "keep_sessions = false")
    with (
        ModelServer(["One.", Reply("Two, and more", break_after=2, hang=True)]) as server,
        Terminal("-p", "chat", env=server.env) as terminal,
    ):
        terminal.wait_for(READY)
        terminal.enter("First", "tokens in")
        terminal.enter("/profile explorer", "The profile is explorer.")
        terminal.enter("Second", "Two, an")
        terminal.process.terminate()
        assert terminal.process.wait(60) == 143
    assert "One." in said(server.requests[1])
