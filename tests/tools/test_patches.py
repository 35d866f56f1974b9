import difflib
import os
import random
import re

import pytest

from remit.core.errors import ToolError
from remit.tools.files.hunks import apply_hunks
from remit.tools.files.patch_format import MAX_CHARACTERS, parse_patch
from remit.tools.files.textfile import TextFile, diff
from tests.tools.file_support import FILE_TOOLS, commit, failure, git, ok, tree, write

# Lines that look like a patch's own syntax, and that repeat.
AWKWARD = ["", "a", "b", " a", "-- x", "++ y", "@@ -1 +1 @@", "\\ z", "diff --git a b", "é\f", "- "]


@pytest.fixture
async def g(gate):
    return await gate(tools=FILE_TOOLS)


def change(name, old="old", new="new"):
    return f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


def mutated(rng, lines, fresh):
    lines = lines.copy()
    for _ in range(rng.randint(1, 4)):
        at = rng.randint(0, len(lines))
        lines[at : at + rng.randrange(3)] = [fresh() for _ in range(rng.randrange(3))]
    return lines


def unified(old, new, context=3):
    return "\n".join(difflib.unified_diff(old, new, "a/f", "b/f", n=context, lineterm="")) + "\n"


def text(lines, end="\n"):
    return "".join(line + end for line in lines)


def patched(before, patch):
    (file,) = parse_patch(patch)
    return apply_hunks(TextFile("f", before), file.hunks)


def test_any_correct_diff_gives_the_new_text():
    rng = random.Random(1)
    for _ in range(1000):
        old = rng.choices(AWKWARD, k=rng.randrange(25))
        new = mutated(rng, old, lambda: rng.choice(AWKWARD))
        end = rng.choice(["\n", "\r\n"]) if old else "\n"
        if old != new:
            patch = unified(old, new, rng.randrange(4))
            assert patched(text(old, end), patch) == text(new, end), patch
            preview = diff(TextFile("f", text(old)), TextFile("f", text(new)))
            assert patched(text(old), preview + "\n") == text(new), preview


def test_wrong_numbers_do_not_matter_where_the_context_is_clear():
    rng = random.Random(2)
    for _ in range(1000):
        old = [f"line {n}" for n in range(rng.randint(1, 40))]
        new = mutated(rng, old, lambda: f"new {rng.random()}")
        if old != new:
            numbers = rng.choices(range(1, 50), k=4)
            header = rng.choice(["@@", "@@ ... @@", "@@ -{},{} +{},{} @@".format(*numbers)])
            patch = re.sub(r"(?m)^@@.*", header, unified(old, new))
            assert patched(text(old), f"```diff\n{patch}```") == text(new), patch


def test_a_damaged_patch_applies_or_raises_a_tool_error():
    rng = random.Random(3)
    syntax = [*AWKWARD, "--- /dev/null", "+++ ", "*** Update File: f", "*** End of File", "@@ a"]
    syntax += ["new file mode 100644", "rename to g", '--- "\\', "@@ -0,0 +9,0 @@", "+a", "-a"]
    outcomes = set()
    for _ in range(2000):
        old = rng.choices("abc", k=6)
        lines = unified(old, mutated(rng, old, lambda: "x")).split("\n")
        try:
            for file in parse_patch("\n".join(mutated(rng, lines, lambda: rng.choice(syntax)))):
                outcomes.add(type(apply_hunks(TextFile("f", text(old)), file.hunks)))
        except ToolError:
            outcomes.add(ToolError)
    assert outcomes == {str, ToolError}


async def test_what_git_writes_applies(g, workspace):
    rng = random.Random(4)
    names = [f"d/{n}{rng.choice(['', ' x', 'é', chr(34), chr(9)])}.txt" for n in range(150)]

    def content():
        return "\n".join(rng.choices(AWKWARD, k=rng.randrange(9))) + rng.choice(["", "\n"])

    commit(workspace, "old", {name: content() for name in names[:120]} | {"r": "same\n" * 9})
    for name in names[:20]:
        (workspace / name).unlink()
    (workspace / "r").rename(workspace / "re named")
    (workspace / names[20]).chmod(0o755)
    commit(workspace, "new\n\n- a list\n- in the message", {n: content() for n in names[30:]})
    expected, patch = tree(workspace), git(workspace, "format-patch", "-1", "--stdout")
    git(workspace, "checkout", "-q", "HEAD~")
    await ok(g, "apply_patch", patch=patch)
    assert tree(workspace) == expected
    assert os.access(workspace / names[20], os.X_OK)


async def test_the_begin_patch_form(g, workspace):
    write(workspace, {"a.py": "def f():\n    pass\ndef g():\n    pass\n", "gone": "x\n"})
    patch = """*** Begin Patch
*** Add File: new.txt
+hello
*** Update File: a.py
*** Move to: b.py
@@ def g():
-    pass
+    return 1
*** Delete File: gone
*** End Patch"""
    await ok(g, "apply_patch", patch=patch)
    moved = b"def f():\n    pass\ndef g():\n    return 1\n"
    assert tree(workspace) == {"new.txt": b"hello\n", "b.py": moved}


@pytest.mark.parametrize(
    ("second", "rule"),
    [
        (change("docs/b"), "paths.write"),
        (change("src/link"), "paths.write"),
        (change("src/key"), "paths.hide"),
        (change("../outside"), "paths.write"),
        ("--- a/docs/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n", "paths.write"),
        ("diff --git a/src/a b/docs/a\nrename from src/a\nrename to docs/a\n", "paths.write"),
        ("diff --git a/src/key b/src/k\nrename from src/key\nrename to src/k\n", "paths.hide"),
    ],
)
async def test_one_bad_path_rejects_a_patch_whole(gate, workspace, second, rule):
    write(workspace, dict.fromkeys(["src/a", "src/key", "docs/b"], "old\n"))
    (workspace / "src/link").symlink_to("../docs/b")
    g = await gate(tools=FILE_TOOLS, paths={"write": ["src"], "hide": ["src/key"]})
    before = tree(workspace)
    result = await g.invoke("apply_patch", {"patch": change("src/a") + second})
    assert result.refusal.rule == rule
    assert tree(workspace) == before


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (change("b", old="other"), "does not match"),
        (change("missing"), "does not exist"),
        (change("locked"), "read-only"),
        ("--- a/b\n+++ b/b\n@@\n-old\n+new\n", "ambiguous"),
        ("--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+x\n", "already exists"),
        ("--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n", "leaves out"),
        ("diff --git a/l b/l\nnew file mode 120000\n", "symlinks"),
        ("Binary files a/i and b/i differ\n", "binary"),
    ],
)
async def test_a_failing_file_undoes_the_others(g, workspace, second, cause):
    write(workspace, {"a": "old\n", "b": "old\nold\n", "locked": "old\n"})
    (workspace / "locked").chmod(0o444)
    before = tree(workspace)
    first = change("a") + "--- /dev/null\n+++ b/new/file\n@@ -0,0 +1 @@\n+x\n"
    assert cause in await failure(g, "apply_patch", patch=first + second)
    assert tree(workspace) == before
    assert not (workspace / "new").exists()
    assert g.session.receipt.files_changed == []


async def test_what_is_no_patch_gets_an_example_or_a_limit(g):
    assert "--- a/path" in await failure(g, "apply_patch", patch="please fix it")
    assert "over 16 MB" in await failure(g, "apply_patch", patch="x" * (MAX_CHARACTERS + 1))


async def test_git_s_rename_of_a_backup_and_its_new_crlf_file_apply(g, workspace):
    commit(workspace, "old", {"conf.bak": "same\n" * 9})
    (workspace / "conf.bak").unlink()
    commit(workspace, "new", {"conf": "same\n" * 9 + "more\n", "run.bat": "a\r\nb\r\n"})
    expected, patch = tree(workspace), git(workspace, "show", "-M", "--format=")
    git(workspace, "checkout", "-q", "HEAD~")
    await ok(g, "apply_patch", patch=patch)
    assert tree(workspace) == expected
    assert patched("", unified([], ["a"]).replace("\n", "\r\n")) == "a\n"


async def test_any_change_that_git_records_applies_byte_for_byte(g, workspace):
    rng = random.Random(11)

    def files():
        pieces = ["a", "b", "\n", "\n", "\r\n", "\r", "-- x", "\\"]
        starts = (rng.choice(["", "\ufeff"]) for _ in range(100))
        return {f"f{n}": s + "".join(rng.choices(pieces, k=12)) for n, s in enumerate(starts)}

    commit(workspace, "old", files() | {"ends": "a\r\nb\r\n"})
    commit(workspace, "new", files() | {"ends": "a\nb\n"})
    expected, patch = tree(workspace), git(workspace, "show", "--format=", "--no-renames")
    git(workspace, "checkout", "-q", "HEAD~")
    write(workspace, {"ends": "a\r\nb\r\nc\r\n"})
    assert "only line ends" in await failure(g, "apply_patch", patch=patch)
    write(workspace, {"ends": "a\r\nb\r\n"})
    await ok(g, "apply_patch", patch=patch)
    assert tree(workspace) == expected


LOAD_AND_SAVE = "def load():\n    tries = 3\n\n\ndef save():\n    tries = 3  # often\n"
PETS = "".join(f"class {pet}:\n    def legs(self):\n        return 4\n\n" for pet in ("Cat", "Dog"))


def anchored(header, *lines):
    return f"*** Update File: f\n{header}\n" + text(lines)


@pytest.mark.parametrize(
    ("before", "header", "line"),
    [
        (LOAD_AND_SAVE, "@@ def save():", "    tries = 3"),
        (LOAD_AND_SAVE, "@@ def save", "    tries = 3"),
        (LOAD_AND_SAVE, "@@ def save(): @@", "    tries = 3"),
        (LOAD_AND_SAVE, "@@ -2 +2 @@ def save():", "    tries = 3"),
        (LOAD_AND_SAVE, "@@ def load():", "    tries = 3  # often"),
        (LOAD_AND_SAVE, "@@ -3 +3 @@ def load():", "    tries = 3  # often"),
        ("f() {\n  a;\n}\ng() {\n  b;\n}\n", "@@ f() {", "  b;"),
        ("[dev]\nport = 2\n[live]\nport = 1\n", "@@ [dev]", "port = 1"),
        ("dev:\n- a\nlive:\n- b\n", "@@ dev:", "- b"),
        ("[dev] # mine\nport = 2\n[live]\nport = 1\n", "@@ [dev]", "port = 1"),
        ("@get('/a')\n@b\ndef a():\n  x\n\n@get('/b')\ndef b():\n  y\n", "@@ @get('/a')", "  y"),
        ("def save(): pass\n\ndef load():\n  y\n", "@@ def save", "  y"),
        ("int f() { return 1; }\nint g() {\n  y;\n}\n", "@@ int f()", "  y;"),
    ],
)
def test_a_hunk_never_lands_outside_its_anchor(before, header, line):
    with pytest.raises(ToolError, match="not under"):
        patched(before, anchored(header, f"-{line}", "+new"))


def test_nested_anchors_pick_one_of_two_like_methods():
    edit = ("-        return 4", "+        return 3")
    cat, dog = PETS.split("\n\n", 1)
    after = patched(PETS, anchored("@@ class Dog:\n@@     def legs(self):", *edit))
    assert after == f"{cat}\n\n{dog.replace('4', '3')}"
    assert patched(PETS, anchored("@@ class Cat:", *edit)) == PETS.replace("4", "3", 1)
    with pytest.raises(ToolError, match="ambiguous"):
        patched(PETS, anchored("@@ def legs(self):", *edit))
    with pytest.raises(ToolError, match="no such line"):
        patched(cat + "\n", anchored("@@ class Dog:\n@@ def legs(self):", *edit))


@pytest.mark.parametrize(
    ("before", "header", "lines", "after"),
    [
        ("def f(\n    a,\n):\n# x\n    b\n", "@@ def f(", ["-    b"], "def f(\n    a,\n):\n# x\n"),
        ("int f()\n{\n  a;\n}\n", "@@ int f()", ["-  a;"], "int f()\n{\n}\n"),
        ("@a\ndef f():\n  b\n", "@@ def f():", ["-@a", " def f():"], "def f():\n  b\n"),
        ("f:\n  a\n\ng:\n", "@@ f:", ["+  b", " ", " g:"], "f:\n  a\n  b\n\ng:\n"),
        ("@a(\n  1\n)\n@b\ndef f():\n  c\n", "@@ @a(", ["-  c"], "@a(\n  1\n)\n@b\ndef f():\n"),
        ("int f()\n{\nout:\n  a;\n}\n", "@@ int f()", ["-  a;"], "int f()\n{\nout:\n}\n"),
        ("a\nimport b\nc\na\n", "@@ import b", ["-a"], "a\nimport b\nc\n"),
    ],
)
def test_an_anchor_covers_its_whole_block(before, header, lines, after):
    assert patched(before, anchored(header, *lines)) == after


def test_a_long_string_does_not_end_a_python_block():
    before = 'def a():\n  q = \'"""\'\n  s = """\nSELECT\n"""\n  x\ndef b():\n  x\n'
    (file,) = parse_patch(anchored("@@ def a():", "-  x", "+  y"))
    assert apply_hunks(TextFile("a.py", before), file.hunks) == before.replace("x", "y", 1)


def test_a_markdown_heading_anchors_its_section_with_the_code_in_it():
    before = "# A\n```\n# comment\n```\nx\n# B\nx\n"
    (file,) = parse_patch(anchored("@@ # A", "-x", "+y"))
    assert apply_hunks(TextFile("a.md", before), file.hunks) == before.replace("x", "y", 1)
