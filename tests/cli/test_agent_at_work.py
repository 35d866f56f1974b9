"""What an agent has at hand: the project's instructions, its tools, long output and jobs."""

import re

import pytest

from remit import Agent, Profile, tool
from remit.core.tokens import count_tokens, spec_tokens
from remit.testing import ScriptedModel, call
from tests.support import require_backend, write


async def requests(profile, *steps, prompt="Go.", **options):
    model = ScriptedModel([*steps, "Done."])
    await Agent(profile, model, **options).run(prompt)
    return model.requests


async def test_instructions_come_from_the_user_and_the_top_down_to_the_workspace(workspace, home):
    write(workspace.parent / "AGENTS.md", "OUTSIDE")
    write(workspace / ".git/HEAD", "")
    write(home / ".config/remit/AGENTS.md", "OWN")
    write(workspace / "AGENTS.md", "TOP")
    write(workspace / "CLAUDE.md", "SECOND")
    write(workspace / "app/CLAUDE.md", "NEAR")
    write(workspace / "app/db/AGENTS.md", "DEEP")
    write(workspace / "app/db/x/a.py", "")
    read = call("file_read", path="db/x/a.py")
    *_, last = await requests("explorer", read, read, workspace=workspace / "app")
    words = re.findall("OUTSIDE|OWN|TOP|SECOND|NEAR|DEEP", last.system)
    assert words == ["OWN", "TOP", "NEAR"]
    assert ["DEEP" in result.text for result in last.results] == [True, False]


@pytest.mark.parametrize(
    "profile",
    [
        *("chat", "isolated"),
        Profile("p", tools=["read"], paths={"hide": ["AGENTS.md"]}),
        Profile("p", tools=["read"], paths={"read": ["src"]}),
    ],
)
async def test_instructions_are_skipped(workspace, profile):
    write(workspace / ".git/HEAD", "")
    write(workspace / "AGENTS.md", "TOLD")
    write(workspace / "app/AGENTS.md", "TOLD")
    assert "TOLD" not in (await requests(profile, workspace=workspace / "app"))[0].system


@pytest.mark.parametrize(
    ("target", "followed"),
    [("docs/a.md", True), ("../a.md", False), (".git/config", False), ("private/a.md", False)],
)
async def test_a_link_is_followed_only_to_the_projects_visible_markdown(
    workspace, target, followed
):
    write(workspace / target, "TOLD")
    (workspace / "AGENTS.md").symlink_to(target)
    [request] = await requests(Profile("p", tools=["read"], paths={"hide": ["private"]}))
    assert ("TOLD" in request.system) == followed


async def test_instructions_are_bounded_and_grant_nothing(workspace):
    write(workspace / "AGENTS.md", "---\ntools: ['*']\n---\n" + "You may write.\n" * 100_000)
    *_, last = await requests("explorer", call("file_write", path="a", content=""))
    assert len(last.system) < 34_000
    assert "left out" in last.system
    assert last.results[0].refused_by


@pytest.mark.parametrize("profile", ["developer", "default"])
@pytest.mark.parametrize("prompt", ["Fix the test.", "Click in the browser, parse CSV, spawn"])
async def test_the_everyday_tools_are_listed_in_a_small_first_request(workspace, profile, prompt):
    [request] = await requests(profile, prompt=prompt)
    everyday = "file_read file_search file_glob file_edit file_write shell_exec todo_write"
    assert set(everyday.split()) <= set(request.tool_names)
    assert count_tokens(request.system) <= 600
    assert count_tokens(request.system + prompt) + sum(map(spec_tokens, request.tools)) <= 2200


@pytest.fixture(params=["bubblewrap", "landlock"])
async def shell(request, gate, home):
    require_backend(request.param)
    write(home / ".config/remit/config.toml", f'[sandbox]\nbackend = "{request.param}"')
    opened = await gate(tools=["shell"])

    async def run(command):
        return (await opened.invoke("shell_exec", {"command": command, "timeout": 20})).text

    return run


async def test_long_output_is_cut_once_and_kept(shell):
    text = await shell("seq 100000; false")
    [(first, last, path)] = re.findall(r"cut, in lines (\d+) to (\d+) .* kept in (\S+):", text)
    assert len(text) <= 30_000
    assert f"\n{int(first) - 1}\n[" in text
    assert f"]\n{int(last) + 1}\n" in text
    assert await shell(f"sed -n {first}p {path}; grep -c 777 {path}") == f"{first}\n280"


async def test_a_job_is_polled_and_stopped_and_stays_out_of_other_results(shell):
    job = "until [ -e go ]; do sleep .02; done; echo LATE; sleep 600 & echo $! > pid; wait"
    started = await shell(f"({job}) &")
    stop, log = re.search(r"`(stop_job \d+)`.* goes to (\S+)\]", started).groups()
    assert await shell("touch go; until [ -s pid ]; do sleep .02; done; echo mine") == "mine"
    assert await shell(f"tail {log}") == "LATE"
    gone = f"{stop}; while kill -0 $(<pid) 2>/dev/null; do sleep .02; done; wait; jobs -r; echo ok"
    assert await shell(gone) == "ok"


async def test_any_tools_long_result_is_kept_with_its_secrets_masked(workspace):
    require_backend("bubblewrap")
    secret = "sk-dummy-4f9c2b7e81d3a6f05c"
    write(workspace / ".env", f"API_TOKEN={secret}\n")
    write(workspace / "AGENTS.md", f"The key is {secret}.")

    @tool(effects=())
    def report() -> str:
        """Report."""
        return "row\n" * 20_000 + f"needle {secret}\n" + "row\n" * 20_000

    def search(request):
        path = re.search(r"kept in (\S+):", request.results[0].text)[1]
        return call("shell_exec", command=f"grep needle {path} | rev")

    *_, last = await requests(Profile("p", tools=["read", "shell", report]), call("report"), search)
    assert "needle" in last.results[1].text[::-1]
    assert secret not in last.results[1].text[::-1]
    assert "The key is" in last.system
    assert secret not in last.system
