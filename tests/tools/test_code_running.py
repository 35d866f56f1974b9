import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from remit.context.session import CallContext
from remit.tools.code.projects import plan
from tests.support import require
from tests.tools.file_support import confined, failure, ok, tree, write

CODE = ["tool::code_*"]

PROJECTS = {
    "pytest": {
        # This environment's plugins take seconds to load.
        "pyproject.toml": '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload"\n',
        "tests/test_a.py": "def test_good(): pass\ndef test_bad(): assert 1 + 1 == 3\n",
    },
    "node": {
        "package.json": json.dumps({"scripts": {"test": "node --test"}}),
        "a.test.js": "const test = require('node:test');\ntest('test_good', () => {});\n"
        "test('test_bad', () => require('assert').equal(1 + 1, 3));\n",
    },
    "go": {
        "go.mod": "module shop\n",
        "a_test.go": 'package shop\nimport "testing"\nfunc Test_good(t *testing.T) {}\n'
        'func Test_bad(t *testing.T) { t.Fatal("1 + 1 is not 3") }\n',
    },
    "cargo": {
        "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n',
        "Cargo.lock": 'version = 3\n\n[[package]]\nname = "shop"\nversion = "0.1.0"\n',
        "src/lib.rs": "#[test]\nfn test_good() {}\n#[test]\nfn test_bad() { assert_eq!(2, 3); }\n",
    },
}


@pytest.fixture
def gate(gate):
    return confined(gate)


@pytest.fixture(autouse=True)
def toolchains(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def need(program):
    # Go and Rust are optional even in CI; the others are installed there.
    if program in ("go", "cargo") and not shutil.which(program):
        pytest.skip(f"needs {program}")
    require(shutil.which(program), f"needs {program}")


@pytest.mark.parametrize("runner", PROJECTS)
async def test_the_verifier_runs_a_project_s_tests(gate, workspace, runner):
    need(runner)
    write(workspace, PROJECTS[runner])
    before = tree(workspace)
    g = await gate(tools=CODE, read_only=True)
    assert "code_lint" in g.tools and "code_format" not in g.tools
    result = await g.invoke("code_test", {})
    assert result.is_error and len(result.text) < 2500, result.text
    assert [name[-8:].lower() for name in result.details["failed"]] == ["test_bad"], result.text
    assert "succeeded" in await ok(g, "code_test", name="_good")
    assert tree(workspace) == before


async def test_unittest_runs_in_an_environment_without_pytest(gate, workspace):
    test = "import unittest\nclass T(unittest.TestCase):\n    def test_bad(self): self.fail()\n"
    write(workspace, {"setup.py": "", "tests/test_a.py": test})
    (workspace / ".venv/bin").mkdir(parents=True)
    (workspace / ".venv/bin/python").symlink_to(os.path.realpath(sys.executable))
    g = await gate(tools=CODE)
    for path in (".", "tests/test_a.py::T::test_bad"):
        assert "Failed: test_bad (" in await failure(g, "code_test", path=path)


async def test_lint_reports_and_format_rewrites(gate, workspace):
    need("ruff")
    untidy = "import os\nx=1\n"
    files = {"pyproject.toml": "[tool.ruff]\nfix = true\n", "--fix.py": untidy, "b.py": untidy}
    write(workspace, files)
    g = await gate(tools=CODE)
    assert "fix.py:1:8: F401" in await failure(g, "code_lint", path="--fix.py")
    assert (await ok(g, "code_format", path="--fix.py")).endswith("Changed: --fix.py")
    assert (workspace / "b.py").read_text() == untidy
    assert (await ok(g, "code_format")).endswith("Changed: b.py")
    assert (await ok(g, "code_format")).endswith("No file changed.")
    assert (workspace / "b.py").read_text() == "import os\n\nx = 1\n"
    assert g.session.receipt.files_changed == ["--fix.py", "b.py"]


@pytest.mark.parametrize(("runner", "file"), [("go", "a_test.go"), ("cargo", "src/lib.rs")])
async def test_go_and_rust_are_formatted(gate, workspace, runner, file):
    need(runner)
    write(workspace, PROJECTS[runner])
    assert (await ok(await gate(tools=CODE), "code_format", path=file)).endswith(f"Changed: {file}")


async def test_a_makefile_is_the_last_resort_and_long_output_is_cut(gate, workspace):
    write(workspace, {"Makefile": "test:\n\t@seq 100000; echo the end; false\n"})
    g = await gate(tools=CODE)
    text = await failure(g, "code_test")
    assert "the end" in text and "characters cut" in text and len(text) < 8500
    assert "no `lint` target" in await failure(g, "code_lint")


async def test_what_cannot_run_says_why(gate, workspace):
    g = await gate(tools=CODE)
    assert "No project file" in await failure(g, "code_test")
    assert "does not exist" in await failure(g, "code_lint", path="nowhere")
    assert "starting with -" in await failure(g, "code_test", name="--basetemp=.")
    write(workspace, {"package.json": "{,}"})
    assert "package.json cannot be read" in await failure(g, "code_test")


async def test_command_rules_remove_the_tools_that_run_the_project(gate):
    g = await gate(tools=CODE, commands={"allow": ["ls"]})
    assert sorted(g.tools) == ["code_analyze", "code_explain"]


@pytest.mark.parametrize(
    ("files", "job", "path", "expected"),
    [
        ({"pyproject.toml": "[tool.black]", ".venv/bin/black": ""}, "format", ".", "black ."),
        ({"setup.py": "", ".venv/bin/black": ""}, "format", ".", "black ."),
        ({"setup.cfg": "[flake8]\nexclude=x", "venv/bin/flake8": ""}, "lint", ".", "flake8 ."),
        (
            {"pyproject.toml": "", "ui/package.json": "{}", "ui/node_modules/.bin/eslint": ""},
            *("lint", "ui", "eslint ."),
        ),
        (
            {"package.json": '{"scripts": {"format": "x"}}', "node_modules/.bin/prettier": ""},
            *("format", "src/a.ts", "prettier --write --log-level=warn ./src/a.ts"),
        ),
        (
            {"package.json": '{"scripts": {"lint": "x"}}', "yarn.lock": "", ".venv/bin/yarn": ""},
            *("lint", ".", "yarn run lint"),
        ),
    ],
)
async def test_the_project_s_own_program_is_chosen(gate, workspace, files, job, path, expected):
    write(workspace, files | {"src/a.ts": ""})
    g = await gate(tools=CODE)
    _, (program, *arguments) = plan(CallContext(g.session, ""), job, workspace / path)
    assert program.startswith(str(workspace))
    assert " ".join([Path(program).name, *arguments]) == expected
