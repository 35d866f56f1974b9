import os
import random

import pytest

from remit.policy.grant import Grant
from remit.policy.hidden import Hidden, maybe_unwritable
from remit.policy.limits import Allowlist, Rule
from remit.policy.protected import PROTECTED
from remit.tools.files.globs import Glob
from remit.tools.git.repository import passes
from tests.tools.file_support import FILE_TOOLS, commit, failure, git, ok, pages, write
from tests.web.pdfs import pdf, text_page


@pytest.fixture
async def g(gate):
    return await gate(tools=FILE_TOOLS)


async def test_read_gives_a_file_or_a_range(g, workspace):
    write(workspace, {"a.txt": "one\ntwo\nthree\nfour", "empty": ""})
    assert await ok(g, "file_read", path="a.txt") == "1\tone\n2\ttwo\n3\tthree\n4\tfour"
    assert await ok(g, "file_read", path="a.txt", start=2, end=3) == "2\ttwo\n3\tthree"
    assert await ok(g, "file_read", path=str(workspace / "a.txt"), start=4, end=99) == "4\tfour"
    assert await ok(g, "file_read", path="empty") == "[The file is empty.]"
    assert "only 4 lines" in await failure(g, "file_read", path="a.txt", start=5)
    assert "before start" in await failure(g, "file_read", path="a.txt", start=3, end=2)


async def test_read_finds_a_line_on_either_side_of_a_chunk(g, workspace):
    write(workspace, {"big": "".join(f"{n:015}\n" for n in range(1, 70_000))})
    for line in (65_535, 65_536, 65_537, 65_538):
        assert await ok(g, "file_read", path="big", start=line, end=line) == f"{line}\t{line:015}"


async def test_reading_page_by_page_loses_nothing(g, workspace):
    lines = [f"line {n} é" for n in range(3000)]
    write(workspace, {"long": "\n".join(lines) + "\n"})
    g.session.output_limit = 2000
    assert await pages(g, "file_read", path="long") == [
        f"{n}\t{line}" for n, line in enumerate(lines, 1)
    ]


async def test_one_huge_line_is_read_by_column(g, workspace):
    write(workspace, {"min.js": "a" * 800 + "b" * 700 + "\nnext\n"})
    g.session.output_limit = 1000
    assert (await ok(g, "file_read", path="min.js")).endswith("start=1, column=800.]")
    assert await ok(g, "file_read", path="min.js", column=800) == f"1\t{'b' * 700}\n2\tnext"


async def test_files_as_people_save_them(g, workspace):
    files = {"win": b"\xef\xbb\xbfa\r\nb\r\n", "latin": b"caf\xe9\n", "wide": "hi".encode("utf-16")}
    write(workspace, files)
    assert await ok(g, "file_read", path="win") == "1\ta\n2\tb"
    assert "not UTF-8" in await ok(g, "file_read", path="latin")
    assert "UTF-16" in await failure(g, "file_read", path="wide")


async def test_a_wrong_path_is_explained(g, workspace):
    write(workspace, {"src/main.py": "x"})
    os.mkfifo(workspace / "pipe")
    (workspace / "loop").symlink_to("loop")
    assert "Did you mean 'src/main.py'" in await failure(g, "file_read", path="src/mian.py")
    assert "file_list" in await failure(g, "file_read", path="src")
    assert "file_read" in await failure(g, "file_list", path="src/main.py")
    assert "not a regular file" in await failure(g, "file_read", path="pipe")
    assert "does not exist" in await failure(g, "file_read", path="src/main.py/x")
    assert "symbolic links" in await failure(g, "file_read", path="loop")
    assert "NUL" in await failure(g, "file_read", path="a\0b")
    assert "too long" in await failure(g, "file_read", path="x" * 5000)


async def test_nothing_outside_is_reached_by_name_or_link(g, workspace, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    write(outside, {"note.txt": "private words"})
    (workspace / "file").symlink_to(outside / "note.txt")
    (workspace / "folder").symlink_to(outside)
    relative = os.path.relpath(outside / "note.txt", workspace)
    for path in ("file", "folder/note.txt", relative, str(outside / "note.txt")):
        assert "paths.read" in await failure(g, "file_read", path=path)
        assert "paths.read" in await failure(g, "file_search", pattern="private", path=path)
    assert "note.txt" not in await ok(g, "file_list", depth=5)
    assert "No files" in await ok(g, "file_glob", pattern="*.txt")
    assert "No matches" in await ok(g, "file_search", pattern="private")


async def test_a_hidden_path_is_hidden_from_read_list_glob_and_search(gate, workspace):
    hidden = ["vault/a.txt", "deep/x/Server.PEM", "Café/b.txt"]
    write(workspace, {**dict.fromkeys(hidden, "token\n"), "open.txt": "token\n"})
    (workspace / "alias").symlink_to("vault/a.txt")
    g = await gate(tools=FILE_TOOLS, paths={"hide": ["vault", "**/*.pem", "café"]})
    for path in [*hidden, "alias", "deep/../vault/a.txt"]:
        assert "paths.hide" in await failure(g, "file_read", path=path)
    assert "Did you mean" not in await failure(g, "file_read", path="vaultt")
    listed = await g.invoke("file_list", {"depth": 9})
    assert listed.details["paths"] == ["alias", "deep", "deep/x", "open.txt"]
    assert await ok(g, "file_glob", pattern="*") == "open.txt"
    found = await g.invoke("file_search", {"pattern": "token"})
    assert (found.text, found.details) == ("open.txt:1:token", {"matches": 1, "files": 1})


@pytest.mark.parametrize("is_repository", [True, False])
async def test_list_glob_and_search_ignore_what_git_ignores(g, workspace, is_repository):
    kept = [".github/ci.yml", "keep.log", "src/a.py", "src/build", "src/sub/b.tmp"]
    ignored = ["build/out.py", "x.log", "src/y.log", "src/b.tmp"]
    write(workspace, dict.fromkeys(kept + ignored, "word\n"))
    rules = {".gitignore": "build/\r\n*.log\r\n!keep.log\r\n", "src/.gitignore": "/*.tmp\n"}
    write(workspace, rules)
    expected = sorted([*kept, *rules])
    if is_repository:
        commit(workspace, "word")
        assert git(workspace, "ls-files").split() == expected
    assert await pages(g, "file_glob", pattern="**") == expected
    listed = await pages(g, "file_list", depth=9)
    assert sorted(row.split()[0] for row in listed if not row.endswith("/")) == expected
    assert await pages(g, "file_search", pattern="word") == [f"{name}:1:word" for name in kept]
    assert await ok(g, "file_glob", pattern="*.log") == "keep.log"
    assert await ok(g, "file_search", pattern="word", path="build") == "build/out.py:1:word"


async def test_list_glob_and_search_pages_lose_nothing(g, workspace):
    names = [f"d{n // 50}/f{n:03}.txt" for n in range(260)]
    write(workspace, dict.fromkeys(names, "hit\nmiss\nhit\n"))
    g.session.output_limit = 1500
    assert await pages(g, "file_glob", pattern="*.txt") == names
    assert len(await pages(g, "file_list", depth=2)) == 260 + 6
    g.session.output_limit = 3000
    hits = [f"{name}:{line}:hit" for name in names for line in (1, 3)]
    assert await pages(g, "file_search", pattern="hit") == hits
    assert "lower offset" in await ok(g, "file_search", pattern="hit", offset=520)


async def test_search_takes_a_bare_cr_for_a_line_end_where_read_does(g, workspace):
    write(workspace, {"mac": b"one\rtwo\rthree\r", "log": b"t 1%\rt 2%\n"})
    found = await g.invoke("file_search", {"pattern": "^t"})
    assert found.text == "log:1:t 1%\rt 2%\nmac:2:two\nmac:3:three"
    assert found.details["matches"] == 3
    assert await ok(g, "file_search", pattern="^t", path="mac", offset=1) == "mac:3:three"


async def test_search_options(g, workspace):
    write(workspace, {"a.py": "x\nAlpha\ny\nalpha\nz\n", "b.md": b"alpha\r\n", "c": b"alpha\0"})
    assert await ok(g, "file_search", pattern="^alpha$") == "a.py:4:alpha\nb.md:1:alpha"
    around = await ok(g, "file_search", pattern="(?i)alpha", glob="*.py", around=1)
    assert around == "a.py-1-x\na.py:2:Alpha\na.py-3-y\na.py:4:alpha\na.py-5-z"
    assert await ok(g, "file_search", pattern="z", path="a.py") == "a.py:5:z"
    assert "unclosed group" in await failure(g, "file_search", pattern="f(")
    assert "empty" in await failure(g, "file_search", pattern="")
    assert "over" in await failure(g, "file_search", pattern="a" * 200_000)


async def test_odd_names_and_patterns_stay_text(g, workspace):
    write(workspace, {"-n": "--version\n", "two\nlines": "--version\n"})
    assert await pages(g, "file_search", pattern="--version") == [
        "-n:1:--version",
        "'two\\nlines':1:--version",
    ]
    write(workspace, {os.fsdecode(b"caf\xe9.txt"): "rare " * 1000})
    assert len(await ok(g, "file_search", pattern="rare")) < 400
    assert "caf" in await ok(g, "file_glob", pattern="*.txt")


async def test_glob_forms(g, workspace):
    write(workspace, dict.fromkeys(["a.ts", "src/b.ts", "src/x/c.tsx", "app/[id]/page.tsx"], ""))
    assert await pages(g, "file_glob", pattern="src/**/*.{ts,tsx}") == ["src/b.ts", "src/x/c.tsx"]
    assert await ok(g, "file_glob", pattern="./*.ts") == "a.ts"
    assert await ok(g, "file_glob", pattern="./*.{ts}") == "a.ts"
    assert await ok(g, "file_glob", pattern="x/*", path="src") == "src/x/c.tsx"
    assert await ok(g, "file_glob", pattern=f"{workspace}/src/*.ts") == "src/b.ts"
    assert await ok(g, "file_glob", pattern="app/[id]/*") == "app/[id]/page.tsx"
    assert "Give a glob" in await failure(g, "file_glob", pattern="../*")


async def test_the_names_that_rg_picks_are_those_that_the_glob_matches(g, workspace):
    rng = random.Random(2)
    names = ["a.py", "A.PY", ".py", "py", "a.b.py", "é-a", "aa"]
    paths = sorted(f"{folder}{name}" for folder in ("", "b.py/") for name in names)
    write(workspace, dict.fromkeys(paths, "") | {".git/info/exclude": "!aa\n"})
    for _ in range(40):
        pattern = "".join(rng.choices(["*", "*", "?", "a", ".", ".py", "é"], k=rng.randint(1, 3)))
        pattern = rng.choice(["", "./", "**/", "*/"]) + pattern + rng.choice(["", "{a,py}"])
        found = await g.invoke("file_glob", {"pattern": pattern})
        assert found.details["paths"] == list(filter(Glob(pattern).matches, paths)), pattern


def test_the_quick_test_for_hidden_paths_agrees_with_the_grant():
    rng = random.Random(1)
    names = ["a", "A.b", ".a", "ab", "É", "e\u0301", "ß", "SS", "a\nb"]
    pieces = [*names, "*", "**", "a*", "*.b", ".*", "*.", ".", ""]
    verdicts = set()
    for _ in range(600):
        root = rng.choice(["/w", "/É/a", "/w*x"])
        starts = rng.choices(["", "/", f"{root}/"], k=2)
        patterns = [start + "/".join(rng.choices(pieces, k=rng.randint(1, 3))) for start in starts]
        grant = Grant(profile="p", workspace=root, hide=tuple(Rule(p, "-") for p in patterns))
        folder = "/".join([root, *rng.choices(names, k=rng.randrange(2))])
        paths = ["/".join(rng.choices(names, k=rng.randint(1, 3))) for _ in range(10)]
        expected = {path for path in paths if not passes(grant.check_read, f"{folder}/{path}")}
        assert Hidden(grant, folder).among(f"{folder}/", paths) == expected, (patterns, folder)
        verdicts |= {path in expected for path in paths}
    assert verdicts == {True, False}


def test_the_quick_test_for_writing_misses_no_refusal():
    rng = random.Random(2)
    built_in = [name for pattern in PROTECTED for name in pattern.split("/")[1:] if name != "**"]
    names = ["a", "A.b", "ab", "É", "e\u0301", ".GIT", ".Remit"]
    pieces = ["a", "é", "*", "**", "a*", "*.b", "."]
    refused = spared = 0
    for _ in range(600):
        root = rng.choice(["/w", "/.claude/w"])
        hide, protect, write = ("/".join(rng.choices(pieces, k=2)) for _ in range(3))
        anywhere = (Allowlist(("/",), "-"),)
        grant = Grant(
            profile="p",
            workspace=root,
            read=anywhere,
            write=rng.choice([anywhere, (Allowlist((write,), "-"),)]),
            hide=(Rule(hide, "-"),),
            protect=(Rule(protect, "-"),),
        )
        folder = rng.choice([root, "/out", f"{root}/{rng.choice(names + built_in)}"])
        pools = rng.choices([names, built_in], k=10)
        paths = {"/".join(rng.choices(pool, k=rng.randint(1, 3))) for pool in pools}
        expected = {path for path in paths if not passes(grant.check_write, f"{folder}/{path}")}
        suspects = set(maybe_unwritable(grant, folder, paths))
        assert expected <= suspects, (grant, folder)
        refused, spared = refused + len(expected), spared + len(paths - suspects)
    assert refused > 500 and spared > 200


async def test_a_negative_start_is_not_taken_for_the_first_line(g, workspace):
    write(workspace, {"log": "old\nnew\n"})
    assert "from the end" in await failure(g, "file_read", path="log", start=-1)


async def test_a_name_with_brackets_is_found_as_it_is_written(g, workspace):
    write(workspace, {"pages/[id].tsx": ""})
    assert await ok(g, "file_glob", pattern="[id].tsx") == "pages/[id].tsx"


async def test_search_says_where_a_match_is_in_a_line_that_it_cuts(g, workspace):
    write(workspace, {"min.js": "12:3: above\n" + "x" * 1000 + "needle\n"})
    above, match = (await ok(g, "file_search", pattern="needle", around=1)).split("\n")
    assert above == "min.js-1-12:3: above" and "1000 bytes into the line" in match
    assert await ok(g, "file_read", path="min.js", start=2, column=1000) == "2\tneedle"


async def test_a_pdf_is_read_as_its_words(g, workspace):
    write(workspace, {"terms": pdf(text_page("Cover"), text_page("Warranty lasts a year"))})
    shown = await ok(g, "file_read", path="terms")
    assert "[Page 2 of 2]" in shown and "Warranty lasts a year" in shown and "obj" not in shown
