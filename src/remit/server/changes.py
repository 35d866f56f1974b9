"""The routes that show, undo and redo what a session's runs changed in the workspace."""

from msgspec import Struct
from starlette.requests import Request

from remit.checkpoints.history import Checkpoints, Reverted, RunInfo
from remit.core.calling import call_off_loop
from remit.server.access import User
from remit.server.errors import HttpError
from remit.server.routing import USER, Endpoint
from remit.server.runner import Runner

MAX_PATCH_BYTES = 2 << 20


class Patch(Struct):
    """For reading: binary files are only named, and a long patch is `cut`."""

    patch: str
    cut: bool
    # The changed paths that the patch lacks, each with the reason.
    omitted: dict[str, str]


class RevertRequest(Struct, forbid_unknown_fields=True):
    """`force` also takes the files that have changed since."""

    force: bool = False


class Changes:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def endpoints(self) -> list[Endpoint]:
        path = "/sessions/{session_id}/changes"
        return [
            Endpoint("GET", path, self.changes, list[RunInfo]),
            Endpoint("GET", path + "/{run_id}", self.diff, Patch),
            Endpoint("POST", path + "/{run_id}/undo", self.undo, Reverted, RevertRequest),
            Endpoint("POST", path + "/{run_id}/redo", self.redo, Reverted, RevertRequest),
        ]

    async def changes(self, request: Request, session_id: str) -> list[RunInfo]:
        """List the session's runs that changed files, the latest first."""
        await self._runner.session(request[USER], session_id)
        runs: list[RunInfo] = await call_off_loop(self._checkpoints(request[USER]).runs, session_id)
        return runs

    async def diff(self, request: Request, session_id: str, run_id: str) -> Patch:
        """Show what one run changed."""
        checkpoints = await self._with_run(request, session_id, run_id)
        # A checkpoint has the real values, which the user's agent never saw.
        found = await call_off_loop(checkpoints.diff, run_id, binary=False, secrets=False)
        text = found.patch[:MAX_PATCH_BYTES].decode(errors="replace")
        return Patch(text, len(found.patch) > MAX_PATCH_BYTES, found.omitted)

    async def undo(
        self, request: Request, body: RevertRequest, session_id: str, run_id: str
    ) -> Reverted:
        """Take back one run's changes. A file that has changed since is left alone, and named."""
        checkpoints = await self._with_run(request, session_id, run_id)
        async with self._runner.at_rest(request[USER], session_id):
            done: Reverted = await call_off_loop(checkpoints.undo, run_id, force=body.force)
        return done

    async def redo(
        self, request: Request, body: RevertRequest, session_id: str, run_id: str
    ) -> Reverted:
        """Bring back what an undo took."""
        checkpoints = await self._with_run(request, session_id, run_id)
        async with self._runner.at_rest(request[USER], session_id):
            done: Reverted = await call_off_loop(checkpoints.redo, run_id, force=body.force)
        return done

    async def _with_run(self, request: Request, session_id: str, run_id: str) -> Checkpoints:
        if all(run.id != run_id for run in await self.changes(request, session_id)):
            raise HttpError(404, f"The session has no run '{run_id[:100]}' that changed files.")
        return self._checkpoints(request[USER])

    def _checkpoints(self, user: User) -> Checkpoints:
        app = self._runner.app
        return Checkpoints(app.workspace_of(user.name), app.settings, user.name)
