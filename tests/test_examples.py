"""Each example runs as its docstring says, against a scripted model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.model_server import ModelServer

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "script", "status", "output", "sent"),
    [
        (
            "billing",
            [[("refund", {"customer": "c", "amount": 99})], "No."],
            0,
            "No.",
            "Insufficient",
        ),
        ("stream_events", [[("file_list", {})], "Empty."], 0, "Empty.", "Go."),
        (
            "ci_review",
            [
                '{"findings": [{"path": "a.py", "line": 3, '
                '"problem": "Off\\nby one.", "serious": true}]}'
            ],
            1,
            "- a.py:3: Off by one.",
            "git_diff",
        ),
    ],
)
def test_a_script(workspace, name, script, status, output, sent):
    done, requests = run(name, script)
    assert (done.returncode, done.stdout.strip()) == (status, output), done.stderr
    assert sent in requests[-1]


def run(name, script):
    with ModelServer(script) as server:
        command = [sys.executable, EXAMPLES / f"{name}.py", "Go."]
        done = subprocess.run(command, env=os.environ | server.env, capture_output=True, text=True)
    return done, [str(request) for request in server.requests]


def test_the_support_bot_goes_on_from_its_own_file(workspace, home):
    run("support_bot", [[("order_status", {"number": 17})], "On its way."])
    done, requests = run("support_bot", [[("order_status", {"number": 18})], "Not yours."])
    assert done.stdout == "Not yours.\n", done.stderr
    assert "shipped on Monday" in requests[0] and "has no order 18" in requests[1]
    assert not list(home.rglob("*.db"))


def test_the_fixer_tries_again_when_the_checker_objects(workspace):
    def attempt(content, passed):
        verdict = json.dumps({"passed": passed, "reason": f"It says {content}."})
        write = ("file_write", {"path": "a.txt", "content": content})
        return [[write], "Fixed.", [("file_read", {"path": "a.txt"})], verdict]

    done, requests = run("fix_and_verify", [*attempt("wrong", False), *attempt("right", True)])
    assert (done.returncode, done.stdout) == (0, "It says right.\n"), done.stderr
    assert "turned down: It says wrong." in requests[4] and "right" in requests[-1]
    assert (workspace / "a.txt").read_text() == "right"


def test_the_reviewer_refuses_to_commit(cli):
    profile = EXAMPLES / "reviewer.md"
    done = cli("tools", "call", "git_commit", json.dumps({"message": "x"}), "-p", profile)
    assert done.returncode == 3
    assert "reviewer.md:6" in done.stderr
