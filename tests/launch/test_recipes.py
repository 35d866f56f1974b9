import re
from pathlib import Path

import pytest

from remit.core.errors import ConfigError
from remit.launch.modes import Modes
from remit.launch.recipe import BUILT_IN_FOLDER, merge, read_recipe
from tests.launch.agents import AGENTS
from tests.support import write

VALID = 'command = "toy"\nproviders.openai = {}\n'


def test_each_agent_has_a_valid_recipe():
    commands = {read_recipe(path).command for path in BUILT_IN_FOLDER.iterdir()}
    assert commands == set(AGENTS)


def test_the_recipe_in_the_manual_is_valid(tmp_path):
    page = (Path(__file__).parents[2] / "docs/launch.md").read_text()
    text = re.search(r"```toml\n(.*?)```", page, re.S)[1]
    assert read_recipe(write(tmp_path / "mine.toml", text)).uses("token")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("command =", "line 1"),
        ('command = "toy"', "missing required field `providers`"),
        (VALID + "argz = []", "unknown field `argz`"),
        (VALID + 'args = ["{{uri}}"]', "no placeholder 'uri'. Did you mean 'url'?"),
        (VALID + 'args = ["{{token}}"]', "belongs in `env`"),
        (VALID + 'files."../a.json" = {}', "must be a relative path"),
        (VALID + 'files."a.ini" = {}', "must end in .json or .toml"),
    ],
)
def test_a_broken_recipe_is_explained(tmp_path, text, problem):
    with pytest.raises(ConfigError, match=re.escape(problem)):
        read_recipe(write(tmp_path / "mine.toml", text))


def test_merging_keeps_the_rest():
    saved = {"theme": "dark", "old": 1, "models": [{"name": "a", "tools": 1}, {"name": "b"}]}
    merged = merge(saved, {"old": None, "models": {"*": {"tools": 0}}})
    models = [{"name": "a", "tools": 0}, {"name": "b", "tools": 0}]
    assert merged == {"theme": "dark", "models": models}


def test_a_subcommand_gets_its_arguments_once():
    recipe, flag = read_recipe(BUILT_IN_FOLDER / "codex.toml"), "--skip-git-repo-check"
    assert recipe.arguments(["exec", "hi"]) == ["exec", flag, "hi"]
    assert recipe.arguments(["exec", "hi", flag]) == ["exec", "hi", flag]


def test_terminal_modes_are_followed_however_the_output_is_cut():
    modes = Modes()
    for byte in b"\x1b[?1049;2004h\x1b[?25l\x1b[>1u\x1b[>7u\x1b[<u\x1b[?2004l\x1b[>4;2m":
        modes.feed(bytes([byte]))
    assert modes.off().endswith(b"\x1b[<1u\x1b[>4m\x1b[?1049l\x1b[?25h")
    assert modes.on() == b"\x1b[?1049h\x1b[?25l\x1b[>1u\x1b[>4;2m"
