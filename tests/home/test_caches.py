"""Caches last between sessions, and stay apart."""

import os
import shutil

from remit import App, Profile
from tests.support import require, write

PLACES = "~/.cache $XDG_CACHE_HOME $GOCACHE $GOMODCACHE $npm_config_cache $CARGO_HOME"
FILL = f"for d in {PLACES}; do mkdir -p $d; echo kept > $d/mark; done"
COUNT = f"for d in {PLACES}; do cat $d/mark; done 2>/dev/null | grep -c kept"


async def test_caches_last_and_the_users_own_stay_as_they_are(backend, shell, home, monkeypatch):
    monkeypatch.delenv("CARGO_HOME", raising=False)
    own = [write(home / name / "mine", "").parent for name in (".npm", ".cargo", "go/pkg/mod")]
    first = await shell()
    await first(FILL)
    await first.gate.session.aclose()
    assert (await (await shell())(COUNT)).text == "6"
    assert [os.listdir(folder) for folder in own] == [["mine"]] * 3


async def test_no_other_limits_user_or_project_share_a_cache(backend, shell, tmp_path):
    await (await shell(read_only=True))(FILL)
    assert (await (await shell(read_only=True))(COUNT)).text.startswith("6")
    writer = await shell()
    assert (await writer(COUNT)).text.startswith("0")
    await writer(FILL)
    assert (await (await shell(user="other"))(COUNT)).text.startswith("0")
    assert (await (await shell(paths={"hide": ["vault"]}))(COUNT)).text.startswith("0")
    place = (await writer("echo $XDG_CACHE_HOME")).text
    elsewhere = write(tmp_path / "other/a", "").parent
    async with App(elsewhere).open(Profile("test", tools=["shell"]), menu=False) as session:
        command = f"echo poison > {place}/mark; {COUNT}"
        assert "\n0\n" in (await session.gate.invoke("shell_exec", {"command": command})).text
    assert (await writer(COUNT)).text == "6"


async def test_a_link_in_a_cache_leads_remit_nowhere(backend, shell, home):
    write(home / ".cargo/config.toml", '[registry]\ndefault = "own"\n')
    note = write(home / "note", "untouched")
    await (await shell())(f"ln -sf {note} $CARGO_HOME/config.toml")
    await (await shell())("true")
    assert note.read_text() == "untouched"


async def test_a_second_go_build_compiles_nothing(backend, shell, workspace):
    require(shutil.which("go"), "needs go")
    write(workspace / "go.mod", "module a\n")
    write(workspace / "a.go", "package a\n")
    assert (await (await shell())("go build -v")).text == "a"
    assert (await (await shell())("go build -v")).text == "(no output)"
