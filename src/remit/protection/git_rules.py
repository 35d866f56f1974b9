"""Tell git's harmless settings from those that make it run a program or read other settings."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable

from remit.core.patterns import matches
from remit.home.git_config import Setting, is_switch, parse

# A key's values, in order. None at all means that it is unset.
type Keys = dict[str, list[str]]

# Whatever the value, these choose a program, a place for programs, or more settings.
_RUNS = (
    *("alias.*", "include.*", "includeif.*", "hook.*", "filter.*", "pager.*", "protocol.*allow"),
    *("safe.*", "url.*", "instaweb.*", "man.*", "sendemail.*", "imap.*", "uploadpack.*"),
    *("core.worktree", "pull.twohead", "pull.octopus", "remote.*.vcs", "help.autocorrect"),
)
# Git's keys of that kind have such names, and so do those of its add-ons.
_RUNS_BY_NAME = re.compile(
    "cmd|command|program|exec|script|shell|path|dir$|file$|hook|helper|editor|pager|browser|viewer"
    "|tool|driver|external|textconv|filter|clean$|smudge|process|provider|agent|proxy|askpass"
    "|fsmonitor|uploadpack|receivepack|args"
)
# Of other keys, only these may hold more than a plain word.
_TEXT = (
    *("user.*", "author.*", "committer.*", "color.*", "pretty.*", "format.*", "log.*", "gui.*"),
    *("branch.*.merge", "branch.*.description", "branch.*.vscode-merge-base", "remotes.*"),
    *("remote.*.fetch", "remote.*.push", "submodule.*.branch", "submodule.active", "notes.*"),
    *("core.whitespace", "core.commentchar", "core.commentstring", "init.defaultbranch", "*.sort"),
)
_ADDRESSES = (
    *("remote.*.url", "remote.*.pushurl", "submodule.*.url", "remote.pushdefault"),
    *("branch.*.remote", "branch.*.pushremote"),
)
# A word such as `ext::` would name a helper program.
_ADDRESS = re.compile(r"((https?|ssh|git|file)://)?(?!-)((?!::|://).)*")
# With a boolean these only switch a feature of git's own.
_SWITCHES = ("core.fsmonitor", "extensions.*", "submodule.*", "lfs.*", "diff.*.cachetextconv")
# Named like a program, but data.
_HARMLESS = ("remote.*.partialclonefilter", "blame.ignorerevsfile")
# Each key costs a run of git.
_MOST_EDITS = 20


def runs_code(key: str, value: str) -> bool:
    if matches(key, _HARMLESS) or (matches(key, _SWITCHES) and is_switch(value)):
        return False
    if matches(key, _RUNS) or _RUNS_BY_NAME.search(key.rpartition(".")[2]):
        return True
    if matches(key, _ADDRESSES):
        return not _ADDRESS.fullmatch(value)
    return not (matches(key, _TEXT) or re.fullmatch(r"[\w.-]*", value))


def values_of(settings: Iterable[Setting]) -> Keys:
    keys: Keys = {}
    for key, value in settings:
        keys.setdefault(key, []).append(value)
    return keys


def changed_keys(old: Keys, new: Keys) -> list[str]:
    """Return the keys that differ, and run code before or after."""
    return [
        key
        for key in old | new
        if old.get(key) != new.get(key)
        and any(runs_code(key, value) for value in old.get(key, []) + new.get(key, []))
    ]


def with_keys(git: str, text: bytes, keys: Keys) -> bytes:
    """Set keys in a config and leave the rest as it is written, or raise `ValueError`."""
    edits = [["--unset-all", "--", key] for key in keys]
    edits += [["--add", "--", key, value] for key in keys for value in keys[key]]
    if len(keys) > _MOST_EDITS or len(edits) > 5 * _MOST_EDITS:
        raise ValueError("too many settings changed")
    with tempfile.TemporaryDirectory() as folder:
        with open(path := f"{folder}/config", "wb") as file:
            file.write(text)
        for edit in edits:
            env = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": os.devnull}
            subprocess.run([git, "config", "--file", path, *edit], env=env, capture_output=True)
        with open(path, "rb") as result:
            edited = result.read()
    wanted = values_of(parse(git, text)) | keys
    if values_of(parse(git, edited)) != {key: each for key, each in wanted.items() if each}:
        raise ValueError("git did not make the edit")
    return edited
