"""One launch: set the agent up from its recipe, start it confined, and serve it until it ends."""

import asyncio
import json
import os
import secrets
import socket
from asyncio.subprocess import Process
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from importlib import import_module
from typing import Any

from remit.app import App
from remit.core.calling import call_off_loop
from remit.core.events import Notice
from remit.engine.session import Session
from remit.launch.home import AgentHome
from remit.launch.process import started, wait_briefly
from remit.launch.program import Program
from remit.launch.proxy.budget import Budget
from remit.launch.proxy.upstream import find_upstreams, login_file
from remit.launch.recipe import Recipe, Setup, fill, find_recipe, read_recipe
from remit.launch.sandbox import AgentSandbox, users_variables
from remit.launch.terminal import Terminal
from remit.policy.granting import narrow
from remit.policy.limits import Cap, Limits
from remit.policy.protected import implicit_rules
from remit.profiles.resolved import Resolved

_SERVICE = "remit.launch.service"


class Launcher:
    """Making one checks all that can be checked before a session opens."""

    def __init__(self, app: App, agent: str, resolved: Resolved, caps: Sequence[Cap] = ()) -> None:
        folders, workspace = app.settings.folders, resolved.grant.workspace
        path = find_recipe(agent, folders.config)
        self._app = app
        self._recipe = recipe = read_recipe(path)
        # The data folder is hidden from every profile.
        self._folder = folders.data / "launch" / path.stem
        logins = [login_file(recipe.login)] if recipe.login else []
        limits = Limits(
            caps=tuple(caps),
            hide=implicit_rules(logins, workspace),
            protect=implicit_rules([path], workspace),
        )
        # Open the session with this.
        self.resolved = resolved.with_grant(narrow(resolved.grant, limits))
        self._program = Program(recipe, self.resolved.grant, self._folder / "answers")
        self._upstreams = find_upstreams(recipe, app.settings)
        self._token = f"remit-{secrets.token_urlsafe(32)}"

    async def run(self, session: Session, terminal: Terminal, arguments: Sequence[str]) -> int:
        """Return the agent's exit status, or raise the error of a cap that stopped it."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            # Accepted sockets inherit this. Without it each small reply waits 40 ms for an ACK.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sandbox = AgentSandbox(
                session.grant,
                self._app.settings,
                self._program.installation,
                self._recipe.instructions,
                listener.getsockname()[1],
            )
            async with aclosing(sandbox):
                for warning in await self._program.version_warnings(sandbox):
                    session.emit(Notice(warning))
                options, env = await self._set_up(session, sandbox)
                argv = [self._program.path, *options, *self._recipe.arguments(arguments)]
                async with session.running():
                    return await self._run(session, listener, started(sandbox, terminal, argv, env))

    async def _run(
        self,
        session: Session,
        listener: socket.socket,
        starting: AbstractAsyncContextManager[Process],
    ) -> int:
        budget, serving = Budget(session), None
        if not self._recipe.waits_for_tools:
            import_module(_SERVICE)
        try:
            async with starting as process:
                serving = asyncio.create_task(self._serve(session, listener, budget))
                ends: list[asyncio.Future[Any]] = [asyncio.create_task(process.wait()), serving]
                await asyncio.wait([*ends, budget.stopped], return_when=asyncio.FIRST_COMPLETED)
                if budget.stopped.done():
                    await wait_briefly(process)
                    raise budget.stopped.result()
                if serving.done():
                    serving.result()
                status = await process.wait()
                return status if status >= 0 else 128 - status
        finally:
            if serving:
                serving.cancel()
                await asyncio.wait([serving])

    async def _serve(self, session: Session, listener: socket.socket, budget: Budget) -> None:
        # The MCP SDK takes about as long to load as an agent does, so the two load side by side.
        # The agent's first connection waits on the listener meanwhile.
        service = await call_off_loop(import_module, _SERVICE)
        await service.serve(
            *(self._app, session, listener, self._token, self._upstreams, budget),
            with_prompt=not self._recipe.uses("prompt_file"),
        )

    async def _set_up(
        self, session: Session, sandbox: AgentSandbox
    ) -> tuple[list[str], dict[str, str]]:
        """Write the agent's settings, and return its arguments and variables."""
        recipe, program = self._recipe, self._program
        bases = {name: await program.output(a, sandbox) for name, a in recipe.generated.items()}
        home = AgentHome(self._folder, session.grant)
        if sandbox.sees_any(recipe.project_settings):
            sandbox.folder = home.stand_in(session.grant.workspace, recipe.instructions)
        prompt_file = sandbox.scratch / "prompt.md"
        if recipe.uses("prompt_file"):
            # Not through a link that the program left there when it was asked about itself.
            with prompt_file.open("x", encoding="utf-8") as file:
                file.write(await session.instructions())
        values = {
            "url": sandbox.url,
            "token": self._token,
            "home": str(home.path),
            "workspace": sandbox.folder,
            "prompt_file": str(prompt_file),
        }
        sandbox.writable.append(str(home.path))
        options: list[str] = []
        env = users_variables(recipe.pass_env) | {"HOME": str(home.path)}
        env |= self._share_login(home, sandbox)
        for setup in self._setups(recipe):
            options += fill(setup.args, values)
            for name, value in fill(setup.env, values).items():
                env[name] = value if isinstance(value, str) else json.dumps(value)
            for name, patch in setup.files.items():
                home.update(name, fill(patch, values), bases.pop(name, None))
        return options, env

    @property
    def _uses_login(self) -> bool:
        return any(each.headers is None for each in self._upstreams.values())

    def _setups(self, recipe: Recipe) -> list[Setup]:
        if recipe.login and self._uses_login:
            return [recipe, recipe.login]
        return [recipe, *(v for name, v in recipe.providers.items() if name in self._upstreams)]

    def _share_login(self, home: AgentHome, sandbox: AgentSandbox) -> dict[str, str]:
        """Let the agent read the user's login. A copy would outlast signing out."""
        if not (login := self._recipe.login):
            return {}
        file = login_file(login)
        shared = [file] if self._uses_login and os.path.isfile(file) else []
        home.link(login.file, file if shared else None)
        sandbox.readable += shared
        given = self._uses_login and login.variable in os.environ
        return {login.variable: os.environ[login.variable]} if given else {}
