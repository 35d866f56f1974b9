import random

import pytest

from remit.core.errors import ToolError
from remit.tools.files.globs import Glob
from tests.tools.file_support import git, pages, write


def test_globs_agree_with_pathlib(tmp_path):
    rng = random.Random(1)
    folders, names = ["a", "ab", "b"], ["x.py", "xy.py", "y.js", ".z", "x"]
    paths = {
        "/".join([*rng.choices(folders, k=rng.randrange(4)), rng.choice(names)]) for _ in range(80)
    }
    write(tmp_path, dict.fromkeys(paths, ""))
    matched = 0
    for _ in range(200):
        above = rng.choices(["a", "a*", "*", "**", "?", "[ab]", "[!a]"], k=rng.randint(1, 3))
        pattern = "/".join([*above, rng.choice(["*", "*.py", "x*", "?.??", "[xy].*", ".z"])])
        expected = {str(p.relative_to(tmp_path)) for p in tmp_path.glob(pattern) if p.is_file()}
        assert set(filter(Glob(pattern).matches, paths)) == expected, pattern
        matched += bool(expected)
    assert matched > 100


def test_braces_mean_any_of_their_alternatives():
    rng = random.Random(2)
    pieces = ["a", "b/", "*", "c.py", "", "**/"]
    paths = ["a", "b/a", "c.py", "b/c.py", "b/b/ac.py", "aa"]
    for _ in range(500):
        before, *options, after = rng.choices(pieces, k=5)
        glob = Glob(f"{before}{{{options[0]},{{{options[1]},{options[2]}}}}}{after}")
        plain = [Glob(before + option + after) for option in options]
        for path in paths:
            assert bool(glob.matches(path)) == any(one.matches(path) for one in plain)


@pytest.mark.filterwarnings("error")
def test_any_text_is_a_glob_that_matches_no_foreign_name():
    rng = random.Random(3)
    for _ in range(2000):
        pattern = "".join(rng.choices("a/*?[]!{},-\\^(|&", k=rng.randint(1, 12)))
        if not set(pattern) & set("*?[/{"):
            assert Glob(pattern).matches(f"folder/{pattern}")
        assert not Glob(f"{pattern}#").matches("a/aa")


def test_costly_globs_are_cheap_or_refused():
    assert not Glob("*a" * 100 + "b").matches("a" * 250)
    assert not Glob("**/" * 100 + "b/c").matches("a/" * 100 + "c")
    assert not Glob("**/a/" * 30 + "b").matches("a/" * 100 + "c")
    with pytest.raises(ToolError, match="256 alternatives"):
        Glob("{a,b}" * 40).matches("a")


async def test_ignore_files_mean_what_they_mean_to_git(gate, workspace):
    rng = random.Random(4)
    names = ["a", "b", "a.c", "#a", "!b", "a b ", "[a]"]
    write(workspace, {f"{one}/{two}/{last}": "" for one in "ab" for two in "ab" for last in names})
    git(workspace, "init", "-q")
    pieces = ["a", "b", "*", "**", "?", "*.c", "[!a]", "[^b]", r"\#a", r"\!b", r"a b\ ", r"\[a]"]
    g, counts = await gate(tools=["tool::file_list"]), set()

    def rule():
        body = "/".join(rng.choices(pieces, k=rng.choice([1, 1, 2, 3])))
        return rng.choice(["", "", "!", "/", "#"]) + body + rng.choice(["", "", "/", "  "]) + "\n"

    for _ in range(80):
        rules = {name: rule() + rule() + rule() for name in (".gitignore", "a/.gitignore")}
        write(workspace, rules)
        expected = set(git(workspace, "ls-files", "-zo", "--exclude-standard").split("\0")) - {""}
        listed = (await g.invoke("file_list", {"depth": 9})).details["paths"]
        assert {name for name in listed if (workspace / name).is_file()} == expected, rules
        counts.add(len(expected))
    assert len(counts) > 10


@pytest.mark.timeout(20)
async def test_no_ignore_rule_can_freeze_a_listing(gate, workspace):
    rules = "*a" * 14 + "*b\n" + "**/a/" * 14 + "b\n"
    write(workspace, {".gitignore": rules, "a/" * 50 + "a" * 200: ""})
    g = await gate(tools=["tool::file_*"])
    assert len(await pages(g, "file_list", depth=99)) == 52
    assert len(await pages(g, "file_glob", pattern="a*")) == 1
