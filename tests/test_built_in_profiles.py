"""Each built-in profile does its job end to end, with a scripted model and real tools."""

import json
import re
import subprocess
import sys

import pytest

from remit import Agent, Image
from remit.core.tokens import count_tokens, spec_tokens
from remit.testing import ScriptedModel, call
from tests.display import Window, x_display
from tests.site import Site, require_browser
from tests.support import require_backend, write

BROKEN = "def add(a, b):\n    return a - b\n"
TEST = "from calc import add\n\ndef test_add():\n    assert add(1, 1) == 2\n"
PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider"
FORM = """<title>Order</title><input aria-label="Name" id="n">
<button onclick="document.body.innerText = 'Thanks, ' + n.value">Submit</button>"""


async def run(profile, *steps):
    """Return each call's result. Every approval gets a yes, which lifts no rule."""
    model = ScriptedModel([*steps, "Done."])
    await Agent(profile, model, approver=lambda _: True).run("Do the job.")
    return model.requests[-1].results


def succeeded(results):
    assert [each.text for each in results if each.is_error] == []
    return [each.text for each in results]


def on_page(tool, label, **arguments):
    """Act on the element with this label, by its reference in the first page read."""

    def step(request):
        reference = re.search(rf'"{label}".*?ref=(\w+)', request.results[0].text)[1]
        return call(tool, ref=reference, **arguments)

    return step


@pytest.fixture
def project(workspace, home):
    write(home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    write(workspace / "calc.py", BROKEN)
    write(workspace / "test_calc.py", TEST)
    for command in ("init -q", "add .", "commit -qm Start"):
        subprocess.run(["git", *command.split()], check=True)
    return workspace


@pytest.fixture
def site(workspace, home):
    """A search engine and the page that it finds."""
    with Site() as served:
        served.article = served.page("/tides", "<h1>Tides</h1><p>The moon causes them.</p>")
        found = {"results": [{"title": "Tides", "url": served.article, "content": "Why"}]}
        engine = served.page("/search", json.dumps(found), content_type="application/json")
        config = f'[web]\nsearxng_url = "{engine.removesuffix("/search")}"'
        write(home / ".config/remit/config.toml", config)
        yield served


@pytest.fixture
def bubblewrap():
    require_backend("bubblewrap")


async def test_chat_searches_and_remembers_across_sessions(site):
    steps = [call("web_search", query="tides"), call("web_fetch", url=site.article)]
    found, page, _ = succeeded(
        await run("chat", *steps, call("memory_store", key="k", text="moon"))
    )
    assert site.article in found
    assert "The moon causes them." in page
    assert "moon" in succeeded(await run("chat", call("memory_recall")))[0]


async def test_code_finds_and_fixes_a_bug(project):
    fix = call("file_edit", path="calc.py", old="a - b", new="a + b")
    tests = call("shell_exec", command=PYTEST)
    explained, before, _, after = await run(
        "code", call("code_explain", symbol="add"), tests, fix, tests
    )
    assert "test_calc.py" in explained.text
    assert "1 failed" in before.text
    assert "1 passed" in after.text


async def test_research_browses_and_keeps_its_findings(site):
    require_browser()
    results = await run(
        "research",
        call("browser_navigate", url=site.article),
        call("web_screenshot", url=site.article),
        call("memory_store", key="tides", text="The moon causes tides"),
        call("memory_search", query="tide"),
    )
    page, *_, remembered = succeeded(results)
    assert "moon" in page
    assert isinstance(results[1].content[-1], Image)
    assert "moon" in remembered


async def test_ops_finds_and_stops_a_process(workspace, tmp_path):
    with subprocess.Popen(["sleep", "617"]) as process:
        listed, *_ = succeeded(
            await run(
                "ops",
                call("process_list", match="sleep 617"),
                call("disk_usage"),
                call("process_signal", pid=process.pid),
                call("shell_exec", command=f"touch {tmp_path}/outside"),
            )
        )
        assert process.wait(10) < 0
    assert str(process.pid) in listed
    assert (tmp_path / "outside").exists()


async def test_data_converts_csv_to_yaml(workspace):
    write(workspace / "in.csv", "code;city\n007;Oslo\n008;Bergen\n")
    steps = [
        call("csv_parse", path="in.csv", save_to="all.json"),
        call(
            "json_transform",
            query='map(select(.city == "Oslo"))',
            path="all.json",
            save_to="o.json",
        ),
        call("yaml_stringify", path="o.json", save_to="out.yaml"),
    ]
    succeeded(await run("data", *steps))
    assert (workspace / "out.yaml").read_text() == "- code: '007'\n  city: Oslo\n"


@pytest.mark.parametrize("profile", ["full", "default"])
async def test_a_profile_with_everything_reaches_a_tool_through_search(workspace, profile):
    find = call("tool_search", query="sha256 checksum of a text")
    use = call("tool_call", name="hash_compute", arguments={"text": "abc"})
    found, digest = succeeded(await run(profile, find, use))
    assert "hash_compute" in found
    assert "ba7816bf" in digest


async def test_developer_changes_and_commits(project):
    fix = call("file_edit", path="calc.py", old="a - b", new="a + b")
    steps = [fix, call("git_diff"), call("git_commit", message="Fix add", paths=["calc.py"])]
    assert "+    return a + b" in succeeded(await run("developer", *steps))[1]
    assert subprocess.check_output(["git", "log", "-1", "--format=%s"]) == b"Fix add\n"


async def test_explorer_reads_and_cannot_write(project):
    steps = [call("file_search", pattern="def add"), call("file_read", path="calc.py")]
    found, read, written = await run("explorer", *steps, call("file_write", path="a", content=""))
    assert "calc.py" in found.text
    assert "a - b" in read.text
    assert written.refused_by


async def test_researcher_reads_the_web_and_cannot_post(site):
    post = call("http_request", url=site.page("/post", "ok"), method="POST")
    page, posted = await run("researcher", call("web_fetch", url=site.article), post)
    assert "moon" in page.text
    assert posted.refused_by == "read_only"
    assert "/post" not in site.paths


async def test_verifier_runs_the_tests_and_changes_nothing(project, bubblewrap):
    steps = [call("shell_exec", command=command) for command in (PYTEST, "echo fixed > calc.py")]
    assert "1 failed" in (await run("verifier", *steps))[0].text
    assert (project / "calc.py").read_text() == BROKEN


async def test_isolated_processes_content_and_cannot_send_it(workspace, site, bubblewrap):
    write(workspace / "mail.txt", "one two three")
    count = call("python_exec", code="len(open('mail.txt').read().split())")
    send = call("python_exec", code=f"import urllib.request as u; u.urlopen('{site.article}')")
    counted, sent = await run("isolated", count, send)
    assert counted.text.startswith("3")
    assert "URLError" in sent.text
    assert not site.paths


async def test_computer_use_types_into_a_real_window(workspace, monkeypatch):
    with x_display() as display, Window(display) as window:
        monkeypatch.setenv("DISPLAY", display)
        results = await run(
            "computer-use",
            call("computer", action="screenshot"),
            call("computer", action="click", x=200, y=200),
            call("computer", action="type", text="hi"),
        )
        succeeded(results)
        assert isinstance(results[0].content[-1], Image)
        assert window.typed() == "hi"


async def test_browser_use_fills_in_a_form(site):
    require_browser()
    results = await run(
        "browser-use",
        call("browser_navigate", url=site.page("/form", FORM)),
        on_page("browser_type", "Name", text="Test"),
        on_page("browser_click", "Submit"),
        call("browser_read_page"),
    )
    assert "Thanks, Test" in succeeded(results)[-1]


@pytest.mark.parametrize(
    ("profile", "budget"),
    {
        "chat": 400,
        "code": 1500,
        "research": 1000,
        "ops": 1200,
        "data": 1500,
        "default": 2500,
        "full": 2500,
    }.items(),
)
async def test_the_tools_that_a_profile_sends_fit_its_budget(workspace, profile, budget):
    model = ScriptedModel(["Done."])
    await Agent(profile, model).run("Fix the failing test, then commit.")
    assert sum(map(spec_tokens, model.requests[0].tools)) <= budget


async def test_the_explorers_whole_first_request_is_small(workspace):
    model, prompt = ScriptedModel(["Done."]), "summarize how authentication works in this repo"
    await Agent("explorer", model).run(prompt)
    [request] = model.requests
    assert count_tokens(request.system + prompt) + sum(map(spec_tokens, request.tools)) <= 900
