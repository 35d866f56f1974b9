import asyncio
import random
import shlex

import pytest

from remit.core.events import ToolProgress


@pytest.fixture
async def run(any_backend, shell):
    run = await shell()
    await run("true")
    return run


async def test_folder_variables_functions_and_jobs_last(run):
    await run("mkdir sub; cd sub; plain=1; twice() { echo $1$1; }; sleep 60 &")
    assert (await run("echo ${PWD##*/} $(twice $plain); jobs -r | wc -l")).text == "sub 11\n1"


async def test_output_and_status(run):
    result = await run("printf out; printf err >&2; (exit 7)")
    assert result.text == "outerr\n[exit status 7]"
    assert result.is_error
    assert result.details["exit_code"] == 7
    assert (await run("")).text == "(no output)"


@pytest.mark.parametrize(
    "command",
    [
        *("cat", "read line", "echo 'unclosed", 'echo "a', "echo $(", "if", "cat <<EOF", "echo \\"),
        *("break", "continue", "return", "set -e", "PATH=", "IFS=x", "exec 199>&-", "exec <&-"),
        *("printf() { :; }", "unset -f __remit_report", "# comment", "trap '' USR1", "set -u"),
    ],
)
async def test_the_shell_and_its_state_survive(run, command):
    await run("kept=1")
    assert not (await run(command)).details["timed_out"]
    await run("false")
    assert (await run("echo $kept")).text == "1"


@pytest.mark.parametrize("command", ["exit 3", "exec true", "kill -9 $$", "set -e; false; echo no"])
async def test_a_new_shell_takes_over_the_folder_and_exports(run, command):
    await run("mkdir sub; cd sub; export KEPT=$'a\\n\"b'")
    assert "The shell ended" in (await run(command)).text
    assert (await run('echo ${PWD##*/} "$KEPT"')).text == 'sub a\n"b'


@pytest.mark.parametrize(
    "hang",
    [
        *("sleep 60", "while :; do :; done", "f() { while :; do sleep 60; done; }; f"),
        *("sleep 60 | cat", "for n in 1 2 3; do sleep 60; done", "for ((;;)); do sleep 60; done"),
        "f() { for n in 1 2; do for m in 1 2; do sleep 60; done; done; }; f",
    ],
)
async def test_a_hang_is_stopped_and_the_rest_of_the_command_never_runs(run, workspace, hang):
    await run("kept=1; sleep 60 &")
    result = await run(f"echo begun; {hang}; echo > after", timeout=0.2)
    assert result.is_error
    assert result.text.startswith("begun\n")
    assert "Stopped after 0.2 s" in result.text
    assert (await run("echo $kept; jobs -r | wc -l; ls")).text == "1\n1"


async def test_a_stopped_substitution_does_not_run_its_command(run, workspace):
    await run("echo > made$(sleep 60)", timeout=0.2)
    assert (await run("ls; echo next")).text == "next"


async def test_a_cancelled_command_stops(any_backend, shell):
    begun = asyncio.Event()
    run = await shell(emit=lambda event: isinstance(event, ToolProgress) and begun.set())
    task = asyncio.create_task(run("echo begun; sleep 60; echo > after"))
    await begun.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not (await run("test ! -e after")).is_error


async def test_a_flood_keeps_its_start_and_end(run):
    text = (await run("echo first; yes | head -c 50000000; echo last")).text
    assert text.startswith("first\n")
    assert text.endswith("\nlast")
    assert len(text) <= 30_000
    assert text.count("cut") == 1
    assert "dropped" not in text


async def test_a_background_job_that_prints_never_blocks(run):
    await run("(head -c 2000000 /dev/zero | tr '\\0' x; echo > done) &")
    await run("wait")
    assert (await run("ls")).text == "done"


async def test_colours_redraws_and_bad_bytes(run):
    result = await run(r"printf '\033[31mred\033[0m\n10%%\r100%%\r\n\377'")
    assert result.text == "red\n100%\n\ufffd"


async def test_any_text_reaches_bash_as_it_is(run):
    chance = random.Random(1)
    for _ in range(100):
        text = "".join(
            chance.choices("'\"\\$`!\n\t #;&|(){}*é😀a\x01\x7f", k=chance.randint(0, 30))
        )
        assert (await run(f"printf '<%s>' {shlex.quote(text)}")).text == f"<{text}>"


async def test_calls_at_once_keep_their_own_output(run):
    results = await asyncio.gather(*(run(f"echo {n}") for n in range(20)))
    assert [result.text for result in results] == [str(n) for n in range(20)]


async def test_bad_arguments(run):
    assert "NUL" in (await run("echo \0")).text
    assert "at most 3600" in (await run("true", timeout=1e9)).text


async def test_command_rules_apply(any_backend, shell):
    run = await shell(tools=["shell"], commands={"deny": ["rm *"]})
    assert (await run("true && rm -r x")).refusal.rule == "commands.deny"


async def test_one_commands_strict_mode_does_not_bind_the_next(run):
    await run("set -euxo pipefail; IFS=1")
    assert (await run('echo "<$unset>"; (exit 127)')).text == "<>\n[exit status 127]"


@pytest.mark.parametrize("command", ["set", "declare -f", "cat /proc/$$/cmdline"])
async def test_output_that_shows_the_shells_own_marker_is_only_output(run, command):
    result = await run(f"{command}; echo end", timeout=5)
    assert result.text.endswith("end")
    assert result.details["exit_code"] == 0
    assert (await run("echo next")).text == "next"


async def test_a_signal_gives_the_status_that_a_shell_would(run):
    assert (await run("kill 0")).details["exit_code"] == 143
