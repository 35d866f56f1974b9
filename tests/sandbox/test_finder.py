"""Finding the files that patterns name, and noticing when that changes."""

import errno
import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from remit.core.patterns import covers
from remit.sandbox import finder as finder_module
from remit.sandbox import kernel, watch
from remit.sandbox.finder import Finder
from remit.sandbox.paths import inside_any
from tests.support import require, write


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """A finder that already watches `tmp_path / "top"`."""
    require(sys.platform == "linux", "needs inotify")
    require(kernel.is_local_tree(str(tmp_path), kernel.mount_table()), "needs a local disk")
    monkeypatch.setattr(finder_module, "WATCH_FROM", 0)
    write(tmp_path / "top/a/plain", "")
    finder = Finder(["**/.env", "a/*.pem", "**/b/a"], forbids=True)

    def find():
        return sorted(finder.find(f"{tmp_path}/top"))

    assert find() == find() == find() == []
    return find


def test_a_repeated_search_sees_each_change(tmp_path, monkeypatch):
    monkeypatch.setattr("remit.sandbox.finder.SETTLED_NS", -1)
    write(tmp_path / "a/b/plain", "")
    finder, stamp = Finder(["**/.env"], forbids=True), (tmp_path / "a/b").stat().st_ctime_ns
    assert finder.find(str(tmp_path)) == []
    while (tmp_path / "a/b").stat().st_ctime_ns == stamp:
        write(tmp_path / "a/b/saving", "").replace(tmp_path / "a/b/.env")
    assert finder.find(str(tmp_path)) == [f"{tmp_path}/a/b/.env"]
    (tmp_path / "a").rename(tmp_path / "c")
    assert finder.find(str(tmp_path)) == [f"{tmp_path}/c/b/.env"]


def test_the_finder_agrees_with_the_grants_own_matching(tmp_path):
    chance = random.Random(3)
    names = ["a", "b", "ab", ".x"]
    for _ in range(40):
        (tmp_path / "/".join(chance.choices(names, k=4))).mkdir(parents=True, exist_ok=True)
    paths = list(tmp_path.rglob("*"))
    for _ in range(100):
        pieces = [*names, "*", "**", "a*", "*b"]
        patterns = [chance.choices(pieces, k=chance.randint(1, 4)) for _ in range(2)]
        found = Finder(map("/".join, patterns), forbids=False).find(str(tmp_path))
        for path in paths:
            covered = any(covers(each, path.relative_to(tmp_path).parts) for each in patterns)
            assert inside_any(str(path), found) == covered, (patterns, path)


def test_a_watched_tree_is_not_searched_again_for_other_files(watched, tmp_path, monkeypatch):
    monkeypatch.setattr(finder_module.Tree, "_list", None)
    write(tmp_path / "top/a/other", "")
    assert watched() == []


def test_a_watched_search_agrees_with_a_new_one_after_any_change(watched, tmp_path):
    chance, top = random.Random(5), tmp_path / "top"
    names, results = ["a", "b", "c", ".env", ".ENV", "k.pem"], set()
    for _ in range(600):
        paths = sorted(top.rglob("*"))
        folders = [top, *filter(os.path.isdir, paths)]
        old, new = (
            chance.choice(paths or [top / "a"]),
            chance.choice(folders) / chance.choice(names),
        )
        away = tmp_path / "away"
        change, *arguments = chance.choice(
            [
                *[(os.mkdir, new)] * 3,
                (new.touch,),
                (os.rename, old, new),
                (os.rename, old, away),
                (os.rename, away, new),
                (os.link, old, new),
                (os.unlink, old),
                (shutil.rmtree, old),
            ]
        )
        with suppress(OSError):
            change(*arguments)
        fresh = Finder(["**/.env", "a/*.pem", "**/b/a"], forbids=True).find(str(top))
        assert watched() == sorted(fresh)
        results.add(tuple(fresh))
    assert len(results) > 30


def test_a_watch_sees_a_file_after_its_queue_overflowed(watched, tmp_path):
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        events = int(limit.read())
    require(events < 100_000, "needs a queue of the usual length")
    files = [write(tmp_path / "top" / name, "") for name in "xy"]
    for number in range(events):
        os.utime(files[number % 2])
    secret = write(tmp_path / "top/a/.env", "")
    assert watched() == [str(secret)]


def test_a_watch_sees_that_its_tree_was_swapped_from_above(watched, tmp_path):
    tmp_path.rename(f"{tmp_path}-old")
    secret = write(tmp_path / "top/a/.env", "")
    assert watched() == [str(secret)]


def test_a_search_goes_on_when_the_kernel_has_no_more_watches(watched, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(watch, "call", full)
    (tmp_path / "top/new").mkdir()
    assert watched() == []
    secret = write(tmp_path / "top/new/.env", "")
    assert watched() == [str(secret)]


def test_a_watch_sees_a_new_mount(tmp_path):
    script = """
import os, subprocess
from remit.sandbox import finder
finder.WATCH_FROM = 0
find = finder.Finder(["**/.env"], forbids=True).find
assert find(top := os.getcwd()) == find(top) == find(top) == []
subprocess.run("mount -t tmpfs own a && echo mounted && touch a/.env", shell=True)
print(find(top))
"""
    require(shutil.which("unshare"), "needs unshare")
    (tmp_path / "a").mkdir()
    argv = ["unshare", "--map-root-user", "--mount", sys.executable, "-c", script]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    require(done.stdout.startswith("mounted"), "needs user namespaces")
    assert f"{tmp_path}/a/.env" in done.stdout


def test_a_remembered_tree_is_listed_only_where_it_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(finder_module, "REMEMBER_FROM", 0)
    monkeypatch.setattr(finder_module, "SETTLED_NS", -1)
    top, listed, scandir = tmp_path / "top", [], os.scandir
    old, stamp = write(top / "a/.env", ""), write(top / "b/plain", "").parent.stat().st_ctime_ns

    def find():
        return sorted(Finder(["**/.env"], forbids=True, memory=tmp_path / "memory").find(str(top)))

    assert find() == [str(old)]
    while (top / "b").stat().st_ctime_ns == stamp:
        write(top / "b/saving", "").replace(top / "b/.env")
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    assert find() == [str(old), f"{top}/b/.env"]
    assert listed == [f"{top}/b"]
    monkeypatch.undo()
    next((tmp_path / "memory").iterdir()).write_text("damaged")
    assert find() == [str(old), f"{top}/b/.env"]
