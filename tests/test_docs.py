"""The manual's examples run, its links lead somewhere, and its reference is current."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from docs import reference
from remit.cli.main import remit
from remit.tools import FAMILIES
from remit.tools.catalogue import family
from tests.model_server import ModelServer
from tests.support import require_backend, write

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCKS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)
    )
]

# The pages that a reader types along with, each with what its model says.
WALKTHROUGHS = {
    "README.md": [],
    "docs/tutorial.md": [
        [("file_write", {"path": "docs/index.md", "content": "Adds.\n"})],
        "Done.",
    ],
    "docs/guides/ci.md": [[("git_log", {})], '{"serious": false, "findings": []}'],
    "docs/guides/confine.md": [],
    "docs/guides/rollout.md": [],
}
FENCE = re.compile(r"(?:as `([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.S | re.M)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
# What a page leaves out, and the times and ids that differ in each run.
VARYING = re.compile(r"…|\d{4}-\d\d-\d\d [\d:]+|\b[0-9a-f]{16}\b")


def walkthrough(text):
    """Return a page as one shell script, and each command with its output and exit status.

    A block after "as `PATH`:" is saved there. In a `console` block, `$ ` starts a command, which
    exits 0 unless it ends in `# exits N`. The script prints NUL, the status and NUL after each.
    """
    script, expected = [], []
    for path, language, body in FENCE.findall(text):
        if path:
            script.append(f"mkdir -p $(dirname {path}); printf %s {shlex.quote(body)} > {path}")
        elif language == "console":
            for command, output in COMMAND.findall(body):
                script += [command, r"printf '\0%s\0' $?"]
                expected.append((command, output, command.partition("# exits ")[2] or "0"))
    return "\n".join(script), expected


@pytest.mark.slow
@pytest.mark.parametrize("page", WALKTHROUGHS)
def test_a_walkthrough_goes_as_written(page, workspace, home):
    require_backend("bubblewrap")
    write(home / ".gitconfig", "[user]\nname = Reader\nemail = reader@example.com\n")
    subprocess.run(["git", "init", "-qb", "main"], check=True)
    script, expected = walkthrough((ROOT / page).read_text())
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with ModelServer(WALKTHROUGHS[page]) as model:
        printed = subprocess.run(
            ["bash", "-c", script],
            env=os.environ | model.env | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ).stdout.split("\0")
    assert expected and not model.steps
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    wrong = [
        f"$ {command}\n{got}[exit {status}]"
        for (command, shown, wanted), got, status in zip(
            expected, printed[:-1:2], printed[1::2], strict=True
        )
        if status != wanted
        or not doctest.OutputChecker().check_output(VARYING.sub("...", shown), got, flags)
    ]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("code", BLOCKS)
def test_a_python_block_runs(workspace, code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_command_line_page_lists_every_command():
    rows = re.findall(r"^\| (`remit .*?) \|", (ROOT / "docs/cli.md").read_text(), re.M)
    listed = set(re.findall(r"\w+", " ".join(rows)))
    assert set(remit.list_commands(click.Context(remit))) - listed == set()


def test_the_tool_reference_is_current():
    assert reference.PAGE.read_text() == reference.render(), "run: python -m docs.reference"


@pytest.mark.parametrize("name", FAMILIES)
def test_the_table_of_ids_agrees_with_each_family(name):
    assert sorted(tool.id for tool in family(name).TOOLS) == sorted(FAMILIES[name])
