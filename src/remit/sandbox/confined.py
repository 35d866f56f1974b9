"""A session's sandbox: its programs, each confined by a back end to what the grant allows."""

import asyncio
import os
from asyncio.subprocess import Process
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from remit.context.session import SessionView
from remit.home.private_home import PrivateHome
from remit.sandbox import environment, toolchains, usage
from remit.sandbox.backend import Backend, Launch, Request
from remit.sandbox.bubblewrap import Bubblewrap
from remit.sandbox.explain import explain, notes
from remit.sandbox.git.folders import repository_config
from remit.sandbox.layout import Layout, Planner
from remit.sandbox.local import PlainSandbox
from remit.sandbox.network.commands import CommandNetwork
from remit.sandbox.overlays import Overlays
from remit.sandbox.paths import inside_any
from remit.sandbox.secrets.copies import Covered, SecretCopies

WATCH_SECONDS = 0.25


class Running(Struct):
    launch: Launch
    layout: Layout
    stamps: list[object]
    overlays: Overlays


class ConfinedSandbox(PlainSandbox):
    def __init__(self, session: SessionView, backend: Backend, planner: Planner) -> None:
        super().__init__(session.grant)
        self.name = backend.name
        self._supervised = backend.supervised
        self._session = session
        self._backend = backend
        self._settings = settings = session.services.settings.sandbox
        self._planner = planner
        self._env = environment.base_environment(self._grant, settings, self.scratch, os.environ)
        self._home = self._furnish_home()
        self._running: dict[Process, Running] = {}
        self._latest: Running | None = None
        self._watch: asyncio.TimerHandle | None = None
        self._over_limit = ""
        self._copies = SecretCopies(session, backend.covers)
        # By the id of each launch, from before its program starts until it has ended.
        self._covered: dict[int, Covered] = {}
        self._network = CommandNetwork(session, backend, self._home, self._copies.exposed)

    async def stop(self, process: Process) -> None:
        await super().stop(process)
        self._forget(process)

    def sync_copies(self) -> list[str]:
        return self._copies.sync()

    async def stop_uncovered(self, inode: int) -> bool:
        uncovered = [
            process
            for process, running in self._running.items()
            if self._backend.covers == "anywhere"
            and inode not in self._covered[id(running.launch)].inodes.values()
        ]
        await asyncio.gather(*map(self.stop, uncovered))
        return bool(uncovered)

    def explain(self, output: str) -> str:
        if self._over_limit:
            reason, self._over_limit = self._over_limit, ""
            return reason
        if refused := self._network.explain():
            return refused
        if not self._latest:
            return ""
        if said := self._home.explain(output):
            return said
        latest = self._latest
        return explain(output, self._grant, self._settings, self.name, latest.layout, latest.launch)

    def notes(self) -> str:
        """Tell the model what it could not guess about the latest program's surroundings."""
        return notes(self._grant, self._latest.launch) if self._latest else ""

    async def refresh(self, process: Process) -> bool:
        """Bring a long-lived program's view up to date, or return False if it must start anew."""
        running = self._running.get(process)
        if not running:
            return False
        self._network.next_command()
        layout = running.layout
        # A listed path may have come or gone. The workspace is always there.
        lists = self._grant.read + self._grant.write
        if self._grant.paths_limited and any(each.patterns != (".",) for each in lists):
            now = self._layout()
            if (now.readable, now.writable) != (layout.readable, layout.writable):
                return False
            hidden = now.hidden
        else:
            hidden = self._planner.hidden(layout.visible)
        if any(inside_any(path, layout.visible) for path in set(hidden) - set(layout.hidden)):
            return False
        if _stamps(layout, running.launch) != running.stamps:
            return False
        if not self._copies.still_covers(self._covered[id(running.launch)]):
            return False
        fresh = await running.overlays.refresh()
        if not fresh and process.returncode is None and isinstance(self._backend, Bubblewrap):
            # Better plain read-only mounts from now on than a restart for every command.
            self._backend.overlay = False
        return fresh

    def read_only_paths(self) -> list[str]:
        """Return the paths in writable folders that no command can change."""
        return self._layout().protected if self._backend.protects else []

    def _furnish_home(self) -> PrivateHome:
        grant, session, enclosing = self._grant, self._session, self._planner.enclosing
        git = toolchains.host_program("git", grant.workspace) or ""
        cache = session.services.settings.folders.cache
        home = PrivateHome(self.scratch, grant, session.user, cache, git)
        if enclosing:
            home.git.write(enclosing.top, enclosing.hidden())
            if not grant.read_only:
                enclosing.make_cargo_lock()
        else:
            home.git.write()
        home.git.add_repository(repository_config(grant.workspace))
        self._planner.show(home.needs)
        self._planner.add_home(home.registries.with_login, home.caches.folders)
        return home

    def _layout(self) -> Layout:
        return self._planner.layout()

    def _clean_up(self) -> None:
        super()._clean_up()
        self._planner.close()
        self._copies.close()
        while self._covered:
            self._covered.popitem()[1].release()

    async def _prepare(self, argv: Sequence[str], cwd: str) -> tuple[Launch, dict[str, str]]:
        grant, layout = self._grant, self._layout()
        # Only what exists can be protected, and a new config would set the next session's limits.
        config = os.path.realpath(self._session.services.settings.folders.config)
        if inside_any(config, layout.writable) and not os.path.exists(config):
            os.makedirs(config, exist_ok=True)
            layout = self._layout()
        covered = self._copies.plan(layout)
        layout = covered.layout
        request = Request(
            argv=argv,
            cwd=cwd,
            grant=grant,
            layout=layout,
            scratch=str(self.scratch),
            memory_mb=self._settings.memory_mb,
            processes=self._settings.processes,
            cover=covered.cover,
        )
        try:
            launch, for_network = await self._network.launch(request)
        except BaseException:
            covered.release()
            raise
        self._covered[id(launch)] = covered
        launch.layout = layout
        return launch, self._variables(layout, launch) | for_network

    def _variables(self, layout: Layout, launch: Launch) -> dict[str, str]:
        grant, caches, registries = self._grant, self._home.caches, self._home.registries
        env = caches.variables(grant, layout.caches, launch.discarding, registries.private)
        # The user's `pass_env` comes after these two, and so wins.
        env |= registries.variables | self._env
        env |= environment.project_environment(grant, layout.venv)
        if not inside_any(grant.workspace, [*layout.writable, *launch.discarding]):
            env |= environment.unwritable_project(caches.files)
        if enclosing := self._planner.enclosing:
            # Under bubblewrap the workspace is a mount of its own.
            env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
            if enclosing.cargo_root:
                env["CARGO_TARGET_DIR"] = f"{caches.files}/target"
        return env

    def _started(self, process: Process, launch: Launch) -> None:
        layout = launch.layout
        assert layout
        overlays = Overlays(process.pid, launch.overlays)
        running = Running(launch, layout, _stamps(layout, launch), overlays)
        self._running[process] = self._latest = running
        if not self._watch:
            self._watch = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._check_limits)

    def _check_limits(self) -> None:
        """Resource limits bind each process alone, and not root's count, so the sum is watched."""
        self._watch = None
        for process in list(self._running):
            if process.returncode is not None:
                self._forget(process)
            elif reason := usage.over_limit(process.pid, self._settings):
                self._over_limit = reason
                self._kill(process)
        if self._running:
            self._watch = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._check_limits)

    def _forget(self, process: Process) -> None:
        if running := self._running.pop(process, None):
            running.overlays.close()
            self._covered.pop(id(running.launch)).release()


def _stamps(layout: Layout, launch: Launch) -> list[object]:
    """A rule is tied to a file, not to its name, and an editor saves by replacing the file."""
    guarded = {*layout.hidden, *launch.pinned}
    stamps: list[object] = []
    for path in (
        *layout.hidden,
        *launch.pinned,
        *layout.readable,
        *layout.writable,
        *launch.listed,
    ):
        with suppress(OSError):
            status = os.stat(path)
            # A new file can get the number of an old one.
            timed = path in launch.listed or (path in guarded and not os.path.isdir(path))
            stamps.append((path, status.st_ino, timed and status.st_ctime_ns))
    return stamps
