"""Make and apply patches with a repository of Remit's own, beside the folder in question.

The folder's own config, hooks and attributes, which could name a program to start, play no part.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from remit.core.errors import ToolError
from remit.core.folders import remove_folder

# Dependencies and caches, which belong in no copy and no patch.
SKIPPED = frozenset(
    {"node_modules", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}
)
NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Ledger:
    def __init__(self, place: Path, folder: Path) -> None:
        if not shutil.which("git"):
            raise ToolError("An isolated subagent's patch needs git, which is not installed.")
        self._folder = folder
        self._env = NO_CONFIG | {"GIT_DIR": str(place), "GIT_WORK_TREE": str(folder)}
        self._base = ""
        run_git("init", "-q", "--template=", "--bare", str(place), cwd=folder, env=NO_CONFIG)
        (place / "info").mkdir()
        (place / "info/attributes").write_text("* -text -ident !diff !working-tree-encoding\n")
        (place / "info/exclude").write_text("".join(f"{name}/\n" for name in SKIPPED))

    def start(self) -> None:
        self._git("-c", "core.compression=0", "add", "--all", "--force")
        self._base = self._git("write-tree").strip()

    def patch(self) -> tuple[str, str]:
        """Return the changes since `start`, and git's words on any that it could not take."""
        self._remove_inner_repositories()
        problem = ""
        try:
            self._git("add", "--all", "--ignore-errors")
        except ToolError as error:
            problem = str(error)
        return self._git("diff", "--cached", "--binary", "--no-renames", self._base), problem

    def files_of(self, patch: str) -> list[str]:
        rows = self._git("apply", "--numstat", "-z", text=patch).split("\0")[:-1]
        return [*dict.fromkeys(row.split("\t", 2)[2] for row in rows)]

    def apply(self, patch: str) -> None:
        """Git applies all of it or none, and writes neither through a link nor into `.git`."""
        self._git("apply", "--whitespace=nowarn", text=patch)

    def _remove_inner_repositories(self) -> None:
        """Git would take a commit's id in place of such a folder's files."""
        for above, folders, files in self._folder.walk():
            if above != self._folder and ".git" in folders:
                remove_folder(above / ".git")
            elif above != self._folder and ".git" in files:
                (above / ".git").unlink()
            folders[:] = [name for name in folders if name != ".git" and name not in SKIPPED]

    def _git(self, *arguments: str, text: str = "") -> str:
        plain = ("-c", "core.quotePath=false")
        return run_git(*plain, *arguments, cwd=self._folder, env=self._env, text=text)


def run_git(*arguments: str, cwd: Path, env: Mapping[str, str], text: str = "") -> str:
    own = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    fixed = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_DEFAULT_REF_FORMAT": "files"}
    done = subprocess.run(
        ["git", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never", *arguments],
        cwd=cwd,
        env={**own, **fixed, **env},
        input=os.fsencode(text),
        capture_output=True,
    )
    if done.returncode:
        raise ToolError(f"git failed: {done.stderr.decode(errors='replace').strip()[:2000]}")
    return os.fsdecode(done.stdout)
