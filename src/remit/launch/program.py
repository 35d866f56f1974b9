"""Find an agent's program, and ask it about itself."""

import asyncio
import json
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from remit.core.errors import ConfigError, Refusal
from remit.core.folders import cache_entry
from remit.core.protocols import Sandbox
from remit.launch.recipe import Recipe
from remit.policy.grant import Grant, passes
from remit.policy.limits import BUILT_IN

ANSWER_SECONDS = 60


class Program:
    """`answers` is a folder that keeps what the program printed, until the program changes."""

    def __init__(self, recipe: Recipe, grant: Grant, answers: Path) -> None:
        found = shutil.which(os.path.expanduser(recipe.command))
        if not found:
            how = f" Install it with `npm install -g {recipe.package}`." if recipe.package else ""
            raise ConfigError(f"`{recipe.command}` is not installed, or not on PATH.{how}")
        self.path = os.path.realpath(found)
        if passes(grant.check_write, self.path):
            reason = (
                f"the profile could change the agent's own program, {self.path}. Install the agent "
                "elsewhere, or start it in a project's folder"
            )
            raise Refusal(reason, "protected files", BUILT_IN)
        self._recipe = recipe
        self._answers = answers

    @property
    def installation(self) -> str:
        """What the program needs in order to run. npm puts a package's dependencies beside it."""
        before, modules, _ = self.path.partition("/node_modules/")
        return (before + modules).rstrip("/")

    async def version_warnings(self, sandbox: Sandbox) -> list[str]:
        tried = self._recipe.versions
        if not tried:
            return []
        version = self._packaged_version()
        if not version:
            printed = (await self.output(["--version"], sandbox)).decode(errors="replace")
            version = found[0] if (found := re.search(r"\d+(\.\d+)+", printed)) else "(no version)"
        if any(f"{version}.".startswith(f"{each}.") for each in tried):
            return []
        return [
            f"{self._recipe.command} {version} is untried: its recipe is for {', '.join(tried)}. "
            "The profile's limits hold, but the agent may fail, or offer tools that do not work."
        ]

    def _packaged_version(self) -> str:
        """Asking an agent that is written in JavaScript takes seconds."""
        package = f"/node_modules/{self._recipe.package}/"
        before, found, _ = self.path.rpartition(package)
        with suppress(OSError, ValueError, KeyError):
            if found:
                return str(json.loads(Path(before + found, "package.json").read_bytes())["version"])
        return ""

    async def output(self, arguments: Sequence[str], sandbox: Sandbox) -> bytes:
        """Return what the program prints when it runs in the sandbox with an empty home."""
        status = os.stat(self.path)
        entry = cache_entry(self._answers, (self.path, status.st_ctime_ns, *arguments))
        with suppress(FileNotFoundError):
            return entry.read_bytes()
        process = await sandbox.spawn([self.path, *arguments], cwd=sandbox.scratch)
        assert process.stdout and process.stderr
        command = " ".join([self._recipe.command, *arguments])
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                printed, said = await asyncio.gather(process.stdout.read(), process.stderr.read())
                if await process.wait():
                    raise ConfigError(f"`{command}` failed: {said.decode(errors='replace')[-500:]}")
        except TimeoutError:
            raise ConfigError(f"`{command}` gave no answer in {ANSWER_SECONDS} seconds.") from None
        finally:
            await sandbox.stop(process)
        self._answers.mkdir(parents=True, exist_ok=True)
        draft = entry.with_suffix(f".{os.urandom(4).hex()}")
        draft.write_bytes(printed)
        draft.replace(entry)
        return printed
