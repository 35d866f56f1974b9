"""A project to work in, and the calls that `interfaces` times there. Each list can be repeated."""

import json
import os
import re
import subprocess
from pathlib import Path

from PIL import Image

from benchmarks.web import page

FORM = "<input aria-label=Name><button>Go</button>"
PATCH = "--- a/new.txt\n+++ b/new.txt\n@@ -1 +1 @@\n-two\n+three\n"
FILES = {
    "pyproject.toml": "[tool.ruff]\n[tool.pytest.ini_options]\n",
    ".gitignore": "*_cache\n__pycache__\nlarge.*\n",
    "parser.py": "def parse(text):\n    return text.split()\n",
    "test_parser.py": "def test_sum():\n    assert sum([1, 2]) == 3\n",
    "notes/tides.md": "# Tides\n\nThe moon pulls on the sea.\n",
    "skills/greet/SKILL.md": "---\nname: greet\ndescription: Greets\n---\nSay hello.\n",
}
LEFT_OUT = {
    # These go on from an earlier call's page or child, which a new process does not have.
    "command_line": r"browser_(?!navigate)\w+|agent_(wait|send|cancel)",
    # These need approval, and the host has no --yes.
    "host": "computer|process_signal",
}
# It waits for a person.
UNTIMED = {"ask_user"}


def make_project() -> None:
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Image.linear_gradient("L").save("small.png")
    Image.effect_noise((4000, 3000), 30).save("large.png", compress_level=1)
    setup = "git init -q; git config user.name A; git config user.email a@example.org"
    subprocess.run(f"{setup}; git add .; git commit -qm First", shell=True, check=True)


def ref(role: str):
    """The arguments name an element of the page that was last read."""
    return lambda said: re.search(rf"{role}.*\[ref=(\w+)\]", said["browser_read_page"])[1]


def data_calls(count: int) -> list[tuple[str, dict]]:
    rows = [{"id": n, "name": f"item {n}", "tag": "abc"[n % 3]} for n in range(count)]
    as_json = json.dumps(rows)
    as_csv = "id,name,tag\n" + "".join(",".join(map(str, row.values())) + "\n" for row in rows)
    as_yaml = "".join(f"- id: {row['id']}\n  name: {row['name']}\n" for row in rows)
    return [
        *((name, {"text": as_json}) for name in ("json_parse", "json_stringify", "csv_stringify")),
        ("json_query", {"query": "length", "text": as_json}),
        ("json_transform", {"query": "map(.id)", "text": as_json}),
        ("csv_parse", {"text": as_csv}),
        ("yaml_parse", {"text": as_yaml}),
        ("yaml_stringify", {"text": as_json}),
        ("regex_test", {"pattern": r"item \d+", "text": as_csv}),
        ("regex_match", {"pattern": r"item (\d+)", "text": as_csv}),
        ("regex_replace", {"pattern": r"\d+", "replacement": "N", "text": as_csv}),
        ("hash_compute", {"text": as_json}),
    ]


def small_calls(site, chat_id: str, idle_pid: int) -> list[tuple[str, dict]]:
    form, address = site.page("/form", FORM), {"host": "127.0.0.1", "port": site.port}
    article = site.page("/small", page(10))
    bare = (
        "file_list code_analyze code_format code_lint code_test git_status git_diff git_log "
        "git_show system_info system_load process_list disk_usage disk_largest network_ports "
        "chats_list kb_list agent_list time_now uuid_generate screenshot"
    )
    return [
        *((name, {}) for name in bare.split()),
        ("file_read", {"path": "parser.py"}),
        ("file_glob", {"pattern": "*.py"}),
        ("file_search", {"pattern": "parse"}),
        ("file_write", {"path": "new.txt", "content": "one\n"}),
        ("file_edit", {"path": "new.txt", "old": "one", "new": "two"}),
        ("apply_patch", {"patch": PATCH}),
        ("file_move", {"source": "new.txt", "destination": "moved.txt"}),
        ("file_delete", {"path": "moved.txt"}),
        ("shell_exec", {"command": "echo more >> notes/tides.md"}),
        ("git_commit", {"message": "Say more", "paths": ["notes"]}),
        ("git_blame", {"path": "parser.py"}),
        ("python_exec", {"code": "1 + 1"}),
        ("code_explain", {"symbol": "parse"}),
        ("web_search", {"query": "tides"}),
        *((name, {"url": article}) for name in ("web_fetch", "http_request", "web_screenshot")),
        ("browser_navigate", {"url": form}),
        ("browser_read_page", {}),
        ("browser_type", {"ref": ref("textbox"), "text": "moon"}),
        ("browser_click", {"ref": ref("button")}),
        ("browser_action", {"action": "scroll", "value": "down"}),
        ("browser_screenshot", {}),
        ("browser_close", {}),
        ("computer", {"action": "move", "x": 10, "y": 10}),
        ("image_view", {"path": "small.png"}),
        ("process_info", {"pid": os.getpid()}),
        ("process_signal", {"pid": idle_pid, "signal": "CONT"}),
        ("network_check", address),
        ("network_dns", address),
        *data_calls(10),
        ("memory_store", {"key": "tides", "text": "The moon pulls on the sea."}),
        ("memory_recall", {}),
        ("memory_search", {"query": "moon"}),
        ("memory_forget", {"key": "tides"}),
        ("kb_search", {"query": "moon"}),
        ("kb_read", {"path": "tides.md"}),
        ("skill_load", {"name": "greet"}),
        ("chats_search", {"query": "hello"}),
        ("chats_read", {"id": chat_id}),
        ("agent_spawn", {"agent_id": "busy", "prompt": "Go.", "profile": "endless"}),
        ("agent_send", {"agent_id": "busy", "message": "Go on."}),
        ("agent_cancel", {"agent_id": "busy"}),
        ("agent_wait", {"agent_id": "busy"}),
        ("todo_write", {"todos": [{"text": "Read", "status": "done"}]}),
    ]


def large_calls(site) -> list[tuple[str, dict]]:
    """An interface carries arguments and results, so these make one or the other large."""
    article = site.page("/large", page(1000))
    return [
        ("file_write", {"path": "large.txt", "content": "The moon pulls on the sea.\n" * 400_000}),
        ("file_read", {"path": "large.txt"}),
        ("shell_exec", {"command": "cat large.txt"}),
        ("python_exec", {"code": "print(open('large.txt').read())"}),
        ("file_delete", {"path": "large.txt"}),
        ("image_view", {"path": "large.png"}),
        *((name, {"url": article}) for name in ("web_fetch", "http_request")),
        *data_calls(20_000),
    ]
