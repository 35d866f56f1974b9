"""Give commands the user's global git settings, without credentials.

A setting that decides what goes into a commit either applies or stops the commit. Git would pass
over a hook that it cannot find and a filter that fails, so both are made errors here.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from remit.core.folders import xdg_home
from remit.core.patterns import matches
from remit.home.git_config import Setting, dump, is_switch, parse
from remit.home.logins import without_login

# A credential can lie under any key, so of other keys only booleans and numbers are carried.
_CARRIED = (
    *("user.*", "author.*", "committer.*", "core.*", "init.*", "i18n.*", "index.*", "attr.*"),
    *("commit.*", "trailer.*", "tag.*", "notes.*", "branch.*", "checkout.*", "submodule.*"),
    *("merge.*", "rebase.*", "pull.*", "push.*", "fetch.*", "clone.*", "am.*", "apply.*"),
    *("diff.*", "filter.*", "hook.*", "protocol.*", "remote.pushdefault", "url.*"),
    *("http.version", "http.*sslcainfo", "http.*sslcapath", "http.sslbackend"),
)
# These need a person, a key or a service outside the sandbox, or change only how output looks.
_LEFT_OUT = (
    *("credential.*", "*.password", "*.token", "*.*pass", "user.signingkey", "push.pushoption"),
    *("core.editor", "core.pager", "core.sshcommand", "core.gitproxy", "core.fsmonitor"),
    *("*tool", "diff.external", "diff.*.command", "diff.*.textconv", "diff.orderfile"),
    *("color.*", "column.*", "pager.*", "log.*", "status.*", "help.*", "trace2.*", "alias.*"),
)
_FILES = ("core.excludesfile", "core.attributesfile", "commit.template")
_COMMANDS = (
    *("filter.*.clean", "filter.*.smudge", "filter.*.process", "merge.*.driver"),
    *("hook.*.command", "trailer.*.cmd", "trailer.*.command"),
)
_HOOKS = ("pre-*", "post-*", "*-msg", "reference-transaction")
_SECRET_ARGUMENT = re.compile(r"(token|secret|pass|passw\w*|key|bearer|\s-k)[=:\s]", re.I)
# Git's own limit.
_DEEPEST_INCLUDE = 10
_LARGEST_FILE = 1 << 20

NOT_SIGNED = (
    "The user's git settings sign commits or tags (commit.gpgSign, tag.gpgSign), and no signing "
    "key enters the sandbox. Leave the changes for the user to commit."
)


def global_files() -> list[str]:
    if "GIT_CONFIG_GLOBAL" in os.environ:
        return [os.environ["GIT_CONFIG_GLOBAL"]]
    return [str(_git_folder() / "config"), os.path.expanduser("~/.gitconfig")]


class GitSettings:
    """Writes the git config of a private home.

    Args:
        is_hidden: Tells whether the profile hides a path.
        commits: Whether commands can commit. If not, a filter that fails need not stop git.
    """

    def __init__(
        self, git: str, home: Path, is_hidden: Callable[[str], bool], *, commits: bool
    ) -> None:
        self._git = git
        self._home = home
        self._is_hidden = is_hidden
        self._commits = commits
        self._written = 0
        self._ignored = b""
        # The hooks and programs that the settings name, which commands must be able to read.
        self.needs: list[str] = []

    def write(self, top: str = "", unreadable: Sequence[str] = ()) -> None:
        """In the work tree `top`, git ignores the `unreadable` paths, since it cannot add them."""
        if not self._git:
            return
        # Files of other users seem to belong to nobody in the sandbox, and git would refuse them.
        settings = [("safe.directory", "*")]
        for key, name in (("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")):
            settings += self._carry(key, str(_git_folder() / name))
        try:
            for path in global_files():
                settings += self._read(path, depth=0)
        except ValueError as error:
            settings.append(self._refusing(f"The user's git settings cannot be read: {error}"))
        if any(key.endswith(".gpgsign") for key, _ in settings):
            # A test suite's temporary repositories are not the user's history.
            unsigned = self._file(dump([("commit.gpgsign", "false"), ("tag.gpgsign", "false")]))
            settings.append((f"includeif.gitdir:{self._home.parent}/.path", unsigned))
        if unreadable:
            names = (re.sub(r"[][*?\\ ]", r"\\\g<0>", path[len(top) :]) for path in unreadable)
            ignored = self._file(b"\n".join([self._ignored, *map(os.fsencode, names)]))
            there = self._file(dump([("core.excludesfile", ignored)]))
            settings.append((f"includeif.gitdir:{top}/.path", there))
        (self._home / ".gitconfig").write_bytes(dump(settings))

    def add_repository(self, config: str) -> None:
        """Show the hooks that a repository's own config names. An agent may have written it."""
        if not self._git or b"hookspath" not in (text := _content(config)).lower():
            return
        try:
            folder = dict(parse(self._git, text)).get("core.hookspath", "")
        except ValueError:
            return
        if folder.startswith("~/"):
            # Git will look for it in the private home.
            link = self._home / folder[2:]
            if ".." not in link.parts and not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.expanduser(folder))
        for hook in _hooks_in(os.path.expanduser(folder)):
            if matches(os.path.basename(os.path.realpath(hook)), _HOOKS):
                self.needs.append(hook)

    def _read(self, path: str, depth: int) -> list[Setting]:
        if depth > _DEEPEST_INCLUDE:
            raise ValueError(f"{path} is included more than {_DEEPEST_INCLUDE} levels deep")
        try:
            entries = parse(self._git, text) if (text := _content(path)) else ()
        except ValueError as error:
            raise ValueError(str(error).replace("standard input", path)) from None
        settings: list[Setting] = []
        folder = os.path.dirname(path)
        for key, value in entries:
            if not matches(key, ("include.path", "includeif.*.path")):
                settings += self._carry(key, value)
                continue
            inner = self._read(os.path.join(folder, os.path.expanduser(value)), depth + 1)
            if key == "include.path":
                settings += inner
            else:
                # Git tests the condition itself, for each repository that a command works in.
                for start, real in ((":~/", Path.home()), (":./", folder)):
                    key = key.replace(start, f":{os.path.realpath(real)}/", 1)
                settings.append((without_login(key), self._file(dump(inner))))
        return settings

    def _carry(self, key: str, value: str) -> Iterator[Setting]:
        if matches(key, _LEFT_OUT) or not (is_switch(value) or matches(key, _CARRIED)):
            return
        group, _, name = key.rpartition(".")
        key, path = f"{without_login(group)}.{name}", os.path.expanduser(value)
        if key in _FILES and os.path.isabs(path):
            if key == "core.excludesfile":
                self._ignored = _content(path)
            yield key, self._file(_content(path))
        elif key == "core.hookspath" and os.path.isabs(path):
            yield self._hooks(path)
        elif key == "init.templatedir":
            yield key, self._template(path)
        elif name in ("sslcainfo", "sslcapath"):
            self.needs.append(path)
            yield key, path
        elif matches(key, _COMMANDS) and value:
            yield key, self._command(key, value)
            if key.startswith("filter.") and name != "smudge":
                yield from self._required(group)
        elif key.startswith("url.") and not re.match(r"url\.(https?://|file://|/)", key):
            # No SSH key enters the sandbox, so the address works better as it was given.
            return
        elif not matches(key, ["filter.*.required"]):
            yield key, without_login(value)

    def _required(self, driver: str) -> Iterator[Setting]:
        if self._commits:
            yield f"{driver}.required", "true"
            # A required filter must work both ways. Git reads this file first, so it is a default.
            defaults = self._home / ".config/git/config"
            defaults.parent.mkdir(parents=True, exist_ok=True)
            with defaults.open("ab") as file:
                file.write(dump([(f"{driver}.smudge", "cat")]))

    def _hooks(self, folder: str) -> Setting:
        hooks = _hooks_in(folder)
        if any(self._is_hidden(os.path.realpath(path)) for path in hooks):
            return self._refusing(f"The profile hides the user's git hooks in {folder}")
        # A folder with another name, such as `~/dotfiles`, holds more than what hooks need.
        if "hook" in os.path.basename(folder.rstrip("/")).lower():
            self.needs.append(folder)
        self.needs += hooks
        return "core.hookspath", folder

    def _template(self, folder: str) -> str:
        """Keep a template's hooks. Its `config` could hold a credential."""
        copy = self._new_path()
        (copy / "hooks").mkdir(parents=True)
        for hook in _hooks_in(f"{folder}/hooks"):
            (target := copy / "hooks" / os.path.basename(hook)).write_bytes(_content(hook))
            target.chmod(0o755)
        return str(copy)

    def _command(self, key: str, command: str) -> str:
        if _SECRET_ARGUMENT.search(command) or without_login(command) != command:
            return _failing(f"The user's git setting {key} seems to hold a credential") + " #"
        home = shlex.quote(str(Path.home()))
        command = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: home, command)
        if (program := command.partition(" ")[0].replace("'", "")).startswith("/"):
            self.needs.append(program)
        return command

    def _refusing(self, reason: str) -> Setting:
        """Stop every commit. `--no-verify` does not skip this hook."""
        (folder := self._new_path()).mkdir()
        (hook := folder / "prepare-commit-msg").write_text(f"#!/bin/sh\n{_failing(reason)}\n")
        hook.chmod(0o755)
        return "core.hookspath", str(folder)

    def _file(self, content: bytes) -> str:
        (path := self._new_path()).write_bytes(content)
        return str(path)

    def _new_path(self) -> Path:
        self._written += 1
        return self._home / f".git-setting-{self._written}"


def _failing(reason: str) -> str:
    return f"echo {shlex.quote(f'{reason}, so git cannot go on in the sandbox.')} >&2; exit 1"


def _hooks_in(folder: str) -> list[str]:
    try:
        names = os.listdir(folder) if os.path.isabs(folder) else []
    except OSError:
        return []
    paths = (os.path.join(folder, name) for name in names if matches(name, _HOOKS))
    return [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]


def _content(path: str) -> bytes:
    """As git does, take a file that is missing for an empty one."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read(_LARGEST_FILE)


def _git_folder() -> Path:
    return xdg_home("XDG_CONFIG_HOME", ".config") / "git"
