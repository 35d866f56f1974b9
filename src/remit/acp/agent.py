"""The protocol's agent. The editor chooses folders and prompts, and never the profile."""

import asyncio
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from acp import PROTOCOL_VERSION, Client, RequestError, run_agent, schema
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

from remit.acp.session import EditorSession, Warnings
from remit.app import App
from remit.core.errors import ConfigError, RemitError, describe_error
from remit.core.folders import default_folders
from remit.core.store import LOCAL_USER
from remit.core.tool import to_json

PAGE_SESSIONS = 50
_INVALID_PARAMS, _INTERNAL_ERROR = -32602, -32603


class EditorAgent:
    _client: Client

    def __init__(
        self, profile: str | None, model: str | None, mcp_configs: Sequence[str], warnings: Warnings
    ) -> None:
        self._profile = profile
        self._model = model
        self._mcp_configs = mcp_configs
        self._warnings = warnings
        self._sessions: dict[str, tuple[EditorSession, AsyncExitStack]] = {}

    async def serve(self, input_descriptor: int, output_descriptor: int) -> None:
        """Serve on two pipes, until the editor closes the first."""
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
        reading = asyncio.StreamReaderProtocol(reader)
        writing = asyncio.StreamReaderProtocol(asyncio.StreamReader())
        with open(input_descriptor, "rb") as source, open(output_descriptor, "wb") as sink:
            await loop.connect_read_pipe(lambda: reading, source)
            transport, _ = await loop.connect_write_pipe(lambda: writing, sink)
            agent: Any = self
            try:
                await run_agent(agent, asyncio.StreamWriter(transport, writing, None, loop), reader)
            finally:
                for session_id in list(self._sessions):
                    await self.close_session(session_id)

    def on_connect(self, client: Client) -> None:
        self._client = client

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="remit", title="Remit", version=version("remit")),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True),
                mcp_capabilities=schema.McpCapabilities(http=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    resume=schema.SessionResumeCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                ),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        session = await self._open(cwd, mcp_servers, None)
        return schema.NewSessionResponse(session_id=session.id)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        await (await self._open(cwd, mcp_servers, session_id)).replay()
        return schema.LoadSessionResponse()

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        await self._open(cwd, mcp_servers, session_id)
        return schema.ResumeSessionResponse()

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _reported():
            if cursor and not (cursor.isdecimal() and len(cursor) < 10):
                raise ConfigError("That is not a cursor that Remit gave.")
            start, folder = int(cursor or 0), cwd and os.path.realpath(cwd)
            async with App(cwd) as app:
                found = await app.store.sessions(
                    LOCAL_USER, workspace=folder, limit=PAGE_SESSIONS, offset=start
                )
        return schema.ListSessionsResponse(
            sessions=[
                schema.SessionInfo(
                    session_id=each.id,
                    cwd=each.workspace,
                    title=each.title,
                    updated_at=datetime.fromtimestamp(each.updated, UTC).isoformat(),
                )
                for each in found
            ],
            next_cursor=str(start + len(found)) if len(found) == PAGE_SESSIONS else None,
        )

    async def prompt(
        self, session_id: str, prompt: Sequence[Any], **_: Any
    ) -> schema.PromptResponse:
        if session_id not in self._sessions:
            raise RequestError.session_not_found(session_id)
        with _reported():
            return await self._sessions[session_id][0].prompt(prompt)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self._sessions:
            self._sessions[session_id][0].cancel()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        if session_id in self._sessions:
            await self._sessions.pop(session_id)[1].aclose()
        return schema.CloseSessionResponse()

    async def _open(
        self, cwd: str, servers: Sequence[Any] | None, resume: str | None
    ) -> EditorSession:
        # Or it would wait for its own hold on the stored session.
        await self.close_session(resume or "")
        with _reported():
            if not os.path.isabs(cwd):
                raise ConfigError(f"The folder {cwd} is not an absolute path.")
            async with AsyncExitStack() as stack:
                own = [stack.enter_context(_mcp_file(servers))] if servers else []
                app = App(cwd, mcp_configs=[*self._mcp_configs, *own])
                await stack.enter_async_context(app)
                session_id = resume or os.urandom(8).hex()
                session = EditorSession(session_id, app, self._client, self._warnings)
                stack.push_async_callback(session.aclose)
                await session.conversation.start(self._profile, self._model, resume)
                self._sessions[session_id] = session, stack.pop_all()
        return session


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (RemitError, OSError) as error:
        code = _INVALID_PARAMS if isinstance(error, ConfigError) else _INTERNAL_ERROR
        raise RequestError(code, describe_error(error)) from None


@contextmanager
def _mcp_file(servers: Sequence[Any]) -> Iterator[str]:
    """The editor's servers join the catalogue, and the profile decides on their tools."""
    entries = {}
    for server in servers:
        if isinstance(server, schema.McpServerStdio):
            env = {each.name: each.value for each in server.env}
            entries[server.name] = {"command": server.command, "args": server.args, "env": env}
        elif isinstance(server, schema.HttpMcpServer):
            headers = {each.name: each.value for each in server.headers}
            entries[server.name] = {"url": server.url, "headers": headers}
        else:
            raise ConfigError(f"The MCP server {server.name} uses neither stdio nor HTTP.")
    # It may hold keys, so it lies where no agent reads.
    (folder := default_folders().data).mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(prefix="editor-", suffix=".json", dir=folder) as file:
        file.write(to_json({"mcpServers": entries}))
        file.flush()
        yield file.name
