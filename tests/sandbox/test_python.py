import os
import sys
import venv
from importlib.util import find_spec

import pytest

from remit.core.messages import Image
from tests.support import require, write


@pytest.fixture
def python(any_backend, gate):
    opened = []

    async def run(code, **options):
        if not opened:
            opened.append(await gate(tools=["ipython"]))
            await run("")
        return await opened[0].invoke("python_exec", {"code": code, **options})

    return run


async def test_state_lasts_and_the_last_expression_shows(python):
    assert (await python("x = 6\nprint('é')")).text == "é"
    assert (await python("x * 7")).text == "42"
    assert (await python("import asyncio\nawait asyncio.sleep(0, _ + 1)")).text == "43"
    assert (
        await python("import os; os.system('echo child'); os.getpid() > 0")
    ).text == "child\nTrue"
    assert (await python(f"len({'a' * 300_000!r})")).text == "300000"


async def test_a_traceback_shows_only_the_users_code(python):
    await python("def f():\n    return 1 / 0")
    result = await python("f()")
    assert result.is_error
    assert "return 1 / 0" in result.text
    assert result.text.count("File ") == 2
    assert "SyntaxError" in (await python("def")).text


@pytest.mark.parametrize(
    "code", ["input()", "raise SystemExit(2)", "while True: pass", "import time; time.sleep(60)"]
)
async def test_variables_survive(python, code):
    await python("kept = 1")
    assert (await python(code, timeout=0.3)).is_error
    assert (await python("kept")).text == "1"


async def test_a_crash_is_reported_and_the_next_call_works(python):
    assert "ended with status 9" in (await python("import os; os._exit(9)")).text
    assert (await python("1")).text == "1"


async def test_it_runs_on_the_workspaces_environment_and_imports_its_modules(python, workspace):
    venv.create(workspace / ".venv", symlinks=True)
    write(workspace / "json.py", "raise SystemExit")
    write(workspace / "mine.py", "value = 5")
    result = await python("import mine, sys; print(sys.prefix, mine.value)")
    assert result.text == f"{workspace}/.venv 5"


async def test_plots_come_back_as_images(python, monkeypatch):
    require(find_spec("matplotlib"), "needs matplotlib")
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    result = await python("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()")
    assert [part.data[:4] for part in result.content if isinstance(part, Image)] == [b"\x89PNG"]
    assert len((await python("1")).content) == 1


async def test_it_is_held_by_the_sandbox(backend, gate, workspace):
    opened = await gate("verifier")
    result = await opened.invoke("python_exec", {"code": "print('ran'); open('a', 'w').close()"})
    assert result.text.startswith("ran")
    assert not os.listdir(workspace)


async def test_command_rules_take_python_away(any_backend, gate):
    opened = await gate(tools=["shell", "ipython"], commands={"allow": ["ls"]})
    assert list(opened.tools) == ["shell_exec"]


@pytest.mark.parametrize("code", ["exit()", "import io, sys; io.TextIOWrapper(sys.stdout.buffer)"])
async def test_a_stream_that_the_code_closed_works_in_the_next_call(python, code):
    await python(code)
    assert (await python("import sys; print('é', sys.stdin.isatty())")).text == "é False"


async def test_output_that_shows_the_workers_command_line_is_only_output(python):
    assert (await python("open('/proc/self/cmdline').read() + 'end'")).text.endswith("end'")
    assert (await python("2")).text == "2"
