import json
import os
import random
import re
import stat
import time

import pytest

from remit.context.session import CallContext
from remit.tools.files import textfile
from remit.tools.files.fileio import open_parent
from remit.tools.files.replacing import replace_text
from remit.tools.files.writing import atomic_writer
from tests.tools.file_support import FILE_TOOLS, failure, ok, tree, write


@pytest.fixture
async def g(gate):
    return await gate(tools=FILE_TOOLS)


async def test_write_makes_folders_and_goes_on_the_receipt(g, workspace):
    assert await ok(g, "file_write", path="a/b/c", content="é\n") == "Created a/b/c (1 line)."
    assert tree(workspace) == {"a/b/c": "é\n".encode()}
    assert g.session.receipt.files_changed == ["a/b/c"]
    assert "folder" in await failure(g, "file_write", path="a", content="")
    assert "folder" in await failure(g, "file_write", path="new/", content="")


async def test_writes_keep_line_ends_bom_mode_and_links(g, workspace):
    write(workspace, {"run": b"\xef\xbb\xbfa\r\nb\r\n"})
    (workspace / "run").chmod(0o751)
    (workspace / "link").symlink_to("run")
    await ok(g, "file_edit", path="run", old="a\nb", new="x\ny\nz")
    assert (workspace / "run").read_bytes() == b"\xef\xbb\xbfx\r\ny\r\nz\r\n"
    await ok(g, "file_write", path="link", content="new\n")
    assert (workspace / "run").read_bytes() == b"\xef\xbb\xbfnew\r\n"
    assert stat.S_IMODE((workspace / "run").stat().st_mode) == 0o751
    assert (workspace / "link").is_symlink()


async def test_an_edit_touches_no_other_byte(g, workspace):
    write(workspace, {"mixed": b"caf\xe9\r\nold\n\x0cend"})
    await ok(g, "file_edit", path="mixed", old="old", new=r"\1 new")
    assert tree(workspace) == {"mixed": b"caf\xe9\r\n\\1 new\n\x0cend"}
    assert "not UTF-8" in await failure(g, "file_edit", path="mixed", old="new", new="né")


async def test_an_edit_that_is_not_exact_changes_nothing(g, workspace):
    write(workspace, {"a": "x = 1\n\tif  y:\nx = 1\n"})
    before = tree(workspace)
    assert "line 1, 3" in await failure(g, "file_edit", path="a", old="x = 1", new="x")
    assert "\tif  y:" in await failure(g, "file_edit", path="a", old="  if y:", new="x")
    assert "Read the file again" in await failure(g, "file_edit", path="a", old="q", new="x")
    assert "empty" in await failure(g, "file_edit", path="a", old="", new="x")
    assert tree(workspace) == before
    assert "2 places" in await ok(g, "file_edit", path="a", old="x = 1", new="z", all=True)
    assert tree(workspace) == {"a": b"z\n\tif  y:\nz\n"}


async def test_binary_read_only_and_oversized_files_are_left_alone(g, workspace):
    write(workspace, {"image": b"a\0", "locked": "a", "huge": ""})
    (workspace / "locked").chmod(0o444)
    os.truncate(workspace / "huge", textfile.MAX_BYTES + 1)
    for path, cause in {"image": "binary", "locked": "read-only", "huge": "over 64 MB"}.items():
        assert cause in await failure(g, "file_write", path=path, content="b")
    assert g.session.receipt.files_changed == []


async def test_a_failed_write_leaves_the_old_file_and_no_other(g, workspace):
    write(workspace, {"a": "old"})
    with pytest.raises(KeyboardInterrupt), atomic_writer(CallContext(g.session, ""), "a") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert tree(workspace) == {"a": b"old"}


def test_a_folder_swapped_for_a_link_after_the_check_is_not_followed(workspace):
    (workspace / "elsewhere").mkdir()
    (workspace / "checked").symlink_to("elsewhere")
    with pytest.raises(NotADirectoryError), open_parent(workspace / "checked/file"):
        pass


async def test_move(g, workspace):
    write(workspace, {"a": "1", "b": "2", "d/e": "3"})
    assert "already exists" in await failure(g, "file_move", source="a", destination="b")
    assert "d/a" in await failure(g, "file_move", source="a", destination="d")
    assert "itself" in await failure(g, "file_move", source="d", destination="d/f")
    await ok(g, "file_move", source="a", destination="new/a")
    await ok(g, "file_move", source="d/", destination="f")
    assert tree(workspace) == {"new/a": b"1", "b": b"2", "f/e": b"3"}
    assert g.session.receipt.files_changed == ["a", "new/a", "d", "f"]


async def test_delete_follows_no_link(g, workspace):
    write(workspace, {"keep/a": "1", "go/b": "2"})
    (workspace / "link").symlink_to("keep")
    (workspace / "go/link").symlink_to("../keep")
    assert "recursive" in await failure(g, "file_delete", path="go")
    for path in (".", "", "go/.."):
        assert "workspace" in await failure(g, "file_delete", path=path, recursive=True)
    await ok(g, "file_delete", path="link/", recursive=True)
    await ok(g, "file_delete", path="go", recursive=True)
    assert os.listdir(workspace) == ["keep"]
    assert tree(workspace) == {"keep/a": b"1"}


async def test_no_change_lands_outside_the_writable_paths(gate, workspace):
    write(workspace, {"src/a": "1", "docs/b": "2"})
    (workspace / "src/docs").symlink_to("../docs")
    (workspace / "src/dangling").symlink_to("../made")
    g = await gate(tools=FILE_TOOLS, paths={"write": ["src"]})
    before = tree(workspace)
    for path in ("docs/b", "src/docs/b", "src/../docs/b", "src/dangling"):
        assert "paths.write" in await failure(g, "file_write", path=path, content="x")
        assert "paths.write" in await failure(g, "file_edit", path=path, old="2", new="x")
    assert "paths.write" in await failure(g, "file_delete", path="src/docs/b")
    assert "paths.write" in await failure(g, "file_move", source="docs/b", destination="src/b")
    assert "paths.write" in await failure(g, "file_move", source="src/a", destination="docs/a")
    assert tree(workspace) == before


async def test_a_folder_does_not_carry_off_hidden_or_protected_files(gate, workspace):
    write(workspace, {"conf/key": "1", "plain/mcp.json": "{}", "app/.mcp.json": "{}"})
    g = await gate(tools=FILE_TOOLS, paths={"hide": ["conf/key"]})
    before = tree(workspace)
    refusal = await failure(g, "file_move", source="conf", destination="open")
    assert "hidden paths" in refusal and "key" not in refusal
    assert "hidden paths" in await failure(g, "file_delete", path="conf", recursive=True)
    assert "protected" in await failure(g, "file_move", source="plain", destination=".vscode")
    assert "protected" in await failure(g, "file_delete", path="app", recursive=True)
    assert tree(workspace) == before


@pytest.mark.parametrize(
    "path", [".remit/profiles/a.md", ".git/hooks/pre-commit", "sub/.git/HEAD", ".GIT/refs/x"]
)
async def test_agent_and_git_files_are_never_written(g, workspace, path):
    write(workspace, {"a": "1"})
    patch = f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n"
    assert "protected" in await failure(g, "file_write", path=path, content="x")
    assert "protected" in await failure(g, "file_move", source="a", destination=path)
    assert "protected" in await failure(g, "apply_patch", patch=patch)
    assert os.listdir(workspace) == ["a"]


@pytest.mark.parametrize(
    ("tool", "arguments", "shown"),
    [
        ("file_write", {"path": "a", "content": "new\n"}, "-old\n+new"),
        ("file_edit", {"path": "a", "old": "old", "new": "new"}, "-old\n+new"),
        ("apply_patch", {"patch": "--- a\n+++ a\n@@\n-old\n+new\n"}, "-old\n+new"),
        ("file_delete", {"path": "a"}, "+++ /dev/null"),
        ("file_move", {"source": "a", "destination": "b"}, "rename to b"),
    ],
)
async def test_an_approval_shows_the_change(gate, workspace, tool, arguments, shown):
    write(workspace, {"a": "old\n"})
    asked = []
    g = await gate(tools=FILE_TOOLS, confirm_writes=True, approver=asked.append)
    assert "said no" in await failure(g, tool, **arguments)
    assert shown in asked[0].preview
    assert tree(workspace) == {"a": b"old\n"}


async def test_half_of_a_double_byte_character_is_never_replaced(g, workspace):
    write(workspace, {"a": "表示 data\\stock\n".encode("shift_jis")})
    before, edit = tree(workspace), {"path": "a", "old": "\\", "new": "/", "all": True}
    assert "`encoding`" in await failure(g, "file_edit", **edit)
    assert tree(workspace) == before
    await ok(g, "file_edit", **edit, encoding="shift_jis")
    assert tree(workspace) == {"a": "表示 data/stock\n".encode("shift_jis")}


@pytest.mark.parametrize(
    ("bom", "stored_as", "encoding"),
    [
        ("", "latin-1", "latin-1"),
        ("\ufeff", "utf-16-le", "utf-16"),
        ("\ufeff", "utf-16-be", "UTF16"),
    ],
)
async def test_a_file_is_read_and_changed_in_its_encoding(g, workspace, bom, stored_as, encoding):
    write(workspace, {"a": f"{bom}un\r\nfermé\r\n".encode(stored_as)})
    edit = {"path": "a", "old": "fermé", "new": "été"}
    assert "encoding" in (await g.invoke("file_read", {"path": "a"})).text
    assert "encoding" in await failure(g, "file_edit", **edit)
    assert "fermé" in await ok(g, "file_read", path="a", start=2, encoding=encoding)
    await ok(g, "file_edit", **edit, encoding=encoding)
    assert tree(workspace) == {"a": f"{bom}un\r\nété\r\n".encode(stored_as)}
    await ok(g, "file_write", path="a", content="à\n", encoding=encoding)
    assert tree(workspace) == {"a": f"{bom}à\r\n".encode(stored_as)}


async def test_an_encoding_that_does_not_fit_changes_nothing(g, workspace):
    # cp932 has a second spelling of the last character, and would write that one.
    write(workspace, {"a": b"old \x87\x90"})
    for encoding, new, cause in [
        ("latin-1", "表", "has no '表'"),
        ("ascii", "b", "is not ascii"),
        ("cp932", "b", "outside the edit"),
        ("rot13", "b", "not an encoding"),
    ]:
        edit = {"path": "a", "old": "old", "new": new, "encoding": encoding}
        assert cause in await failure(g, "file_edit", **edit)
    assert tree(workspace) == {"a": b"old \x87\x90"}


async def test_bare_carriage_returns_are_line_ends(g, workspace):
    write(workspace, {"a": "one\rtwo\rthree\r"})
    assert await ok(g, "file_read", path="a", start=2, end=2) == "2\ttwo"
    assert "line 2" in await ok(g, "file_edit", path="a", old="two\nthree", new="2\n3")
    await ok(g, "apply_patch", patch="--- a\n+++ a\n@@\n one\n+and\n")
    assert tree(workspace) == {"a": b"one\rand\r2\r3\r"}


def edited(before, old, new, everywhere=False):
    return replace_text(textfile.TextFile("f", before), old, new, everywhere)[0].text


def test_a_line_feed_stands_for_either_line_end():
    rng = random.Random(1)
    for _ in range(500):
        before = "".join(rng.choices(["a", "b", "\n", "\r\n"], k=12))
        old = "".join(rng.choices("ab\n", k=rng.randint(1, 3)))
        expected, count = re.subn(old.replace("\n", r"\r?\n"), "X", before)
        if count:
            assert edited(before, old, "X", everywhere=True) == expected


@pytest.mark.parametrize(
    ("there", "given", "named"),
    [
        ("It\u2019s", "It's", "It has U+2019 RIGHT SINGLE QUOTATION MARK"),
        ("a\xa0b", "a b", "It has U+00A0 NO-BREAK SPACE"),
        ("a\u200bb", "ab", "It has U+200B ZERO WIDTH SPACE"),
        ("cafe\u0301", "caf\xe9", "It has U+0301 COMBINING ACUTE ACCENT"),
        ("a-b", "a\u2013b", "You gave U+2013 EN DASH"),
    ],
)
async def test_a_look_alike_character_is_named(g, workspace, there, given, named):
    write(workspace, {"a": f"one\n\n{there}\n", f"shot {there}.txt": ""})
    error = await failure(g, "file_edit", path="a", old=given, new="x")
    assert named in error and error.endswith(f"Line 3 has:\n{there}")
    assert named in await failure(g, "apply_patch", patch=f"--- a\n+++ a\n@@\n-{given}\n")
    assert named in await failure(g, "file_read", path=f"shot {given}.txt")


async def test_a_missed_edit_among_repeated_lines_takes_linear_time(g, workspace):
    write(workspace, {"a": "same\n" * 200_000})
    old, started = "same\n" * 20_000 + "other\n", time.process_time()
    assert "is not in" in await failure(g, "file_edit", path="a", old=old, new="x")
    patch = "--- a\n+++ a\n@@\n" + " same\n" * 20_000 + "-other\n"
    assert "does not match" in await failure(g, "apply_patch", patch=patch)
    # Comparing at every line takes four billion steps.
    assert time.process_time() - started < 5


async def test_an_edit_keeps_setgid_and_says_that_it_splits_a_hard_link(g, workspace):
    write(workspace, {"a": "old"})
    (workspace / "a").chmod(0o2755)
    (workspace / "b").hardlink_to(workspace / "a")
    assert "had hard links" in await ok(g, "file_edit", path="a", old="old", new="new")
    assert tree(workspace) == {"a": b"new", "b": b"old"}
    assert stat.S_IMODE((workspace / "a").stat().st_mode) == 0o2755


async def test_line_numbers_that_a_model_pastes_back_never_reach_the_file(g, workspace):
    write(workspace, {"a": "x\n\ty\nx\n"})
    await ok(g, "file_edit", path="a", old="2\t\ty\n3\tx", new="2\t\tz\nnew\n3\tx")
    await ok(g, "file_edit", path="a", old="4\tx", new="w")
    for tool, arguments in [
        ("file_edit", {"path": "a", "old": "new", "new": "3\tnewer\n4\tmore"}),
        ("file_write", {"path": "a", "content": "1\tx\n2\tb\n"}),
        ("apply_patch", {"patch": "--- a\n+++ a\n@@\n 1\tx\n+2\tb\n"}),
    ]:
        assert "line numbers" in await failure(g, tool, **arguments)
    assert tree(workspace) == {"a": b"x\n\tz\nnew\nw\n"}


async def test_a_table_s_own_numbers_are_not_taken_for_line_numbers(g, workspace):
    await ok(g, "file_write", path="a", content="1\tfig\n2\tplum\n")
    await ok(g, "file_edit", path="a", old="2\tplum", new="2\tpear")
    assert "is not in" in await failure(g, "file_edit", path="a", old="1\tpear", new="1\tlime")
    assert tree(workspace) == {"a": b"1\tfig\n2\tpear\n"}


@pytest.mark.parametrize("indent", [1, None])
async def test_a_notebook_is_read_and_edited_as_its_cells(g, workspace, indent):
    picture = {"data": {"image/png": "A" * 60_000, "text/plain": ["<Figure>"]}}
    cells = [
        {"cell_type": "code", "source": ['a = "é"\n', "plot(a)"], "outputs": [picture]},
        {"cell_type": "markdown", "source": "# Findings"},
    ]
    write(workspace, {"a.ipynb": json.dumps({"cells": cells}, indent=indent)})
    shown = await ok(g, "file_read", path="a.ipynb")
    assert len(shown) < 300
    assert all(part in shown for part in ('a = "é"', "<Figure>", "# Findings"))
    await ok(g, "file_edit", path="a.ipynb", old='"é"\nplot(a)\n', new='"b"\n\nshow(a)\n')
    after = json.loads((workspace / "a.ipynb").read_text())["cells"]
    assert after == [cells[0] | {"source": ['a = "b"\n', "\n", "show(a)"]}, cells[1]]
    assert "no longer" in await failure(g, "file_edit", path="a.ipynb", old='"cells":', new="")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_a_new_file_is_written_in_the_encoding_given(g, workspace, encoding):
    for _ in range(2):
        await ok(g, "file_write", path="a", content="é\n", encoding=encoding)
        assert tree(workspace) == {"a": "é\n".encode(encoding)}


async def test_an_encoding_that_looks_like_ascii_is_not_edited_as_ascii(gate, workspace):
    tools, stored = await gate(), "表示(1)\n".encode("iso2022_jp")
    (workspace / "a.txt").write_bytes(stored)
    edit = {"path": "a.txt", "old": "(", "new": "["}
    assert "`encoding`" in (await tools.invoke("file_edit", edit)).text
    assert not (await tools.invoke("file_edit", edit | {"encoding": "iso2022_jp"})).is_error
    assert (workspace / "a.txt").read_bytes().decode("iso2022_jp") == "表示[1)\n"
