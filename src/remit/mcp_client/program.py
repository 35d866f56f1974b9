"""Run a stdio server, and end it with all that it started."""

import asyncio
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress

import psutil

from remit.core.errors import ToolError
from remit.core.protocols import Process, Sandbox
from remit.mcp_client.config import ANCESTORS, Server

# A server gets these, and no key is among them.
_INHERITED = (
    *("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"),
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
)
# Its input closes when Remit dies, even by SIGKILL, and it then kills the server's group.
_WATCHDOG = 'read _; kill -s KILL -- "-$0"'
_SANDBOX_HINT = "It ran in the sandbox; `sandbox.read` in config.toml lets it read more folders."
_FOLDER_HINT = 'It starts outside the workspace, unless its entry has `"cwd": "."`.'
_GRACE = 0.5
_STDERR_KEPT = 2000


class Program:
    def __init__(self, process: Process, server: Server, sandbox: Sandbox | None) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._server = server
        self._stdin = process.stdin
        self._sandbox = sandbox
        self._watchdog: asyncio.subprocess.Process | None = None
        self._stderr = b""
        self._draining = asyncio.create_task(self._drain(process.stderr))
        self.output = process.stdout

    @classmethod
    async def start(cls, server: Server, sandbox: Sandbox | None) -> Program:
        env = {**server.env, ANCESTORS: f"{os.environ.get(ANCESTORS, '')} {server.key}"}
        try:
            if sandbox:
                process = await sandbox.spawn(server.argv, cwd=server.cwd, env=env, stdin=PIPE)
                return cls(process, server, sandbox)
            if server.own_folder:
                server.own_folder.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                server.own_folder.mkdir(parents=True, exist_ok=True)
            inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
            process = await asyncio.create_subprocess_exec(
                *server.argv,
                cwd=server.cwd,
                env={**inherited, **env},
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
            )
        except OSError as error:
            missing = error.filename or server.argv[0]
            one_line = missing == server.argv[0] and " " in missing and not server.config.args
            hint = ". Arguments go in `args`, not in `command`." if one_line else ""
            if server.own_folder and os.sep in missing and not os.path.isabs(missing):
                hint = hint or f". {_FOLDER_HINT}"
            raise ToolError(f"{error.strerror}: {missing}{hint}") from None
        except ValueError as error:
            raise ToolError(str(error)) from None
        return cls(process, server, None)

    async def watch(self) -> None:
        """Make sure that the server does not outlive Remit. A sandbox sees to this itself."""
        if not self._sandbox:
            self._watchdog = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _WATCHDOG, str(self._process.pid)),
                env={},
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.returncode is None and not self.output.at_eof()

    async def write(self, data: bytes) -> None:
        self._stdin.write(data)
        await self._stdin.drain()

    def write_nowait(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    async def _drain(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(1 << 16):
            self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]

    async def describe_exit(self) -> str:
        """Say why the server stopped answering."""
        await self._exit(_GRACE)
        await asyncio.wait([self._draining], timeout=0.1)
        status, said = self._process.returncode, self._stderr.decode(errors="replace").strip()
        words = "closed its output." if status is None else f"exited with status {status}."
        if self._sandbox:
            words += f" {self._sandbox.explain(said) or _SANDBOX_HINT}"
        if self._server.own_folder:
            words += f" {_FOLDER_HINT}"
        return f"{words} It said:\n{said}" if said else words

    async def _exit(self, seconds: float) -> None:
        # `Process.wait` also waits for the pipes, which a grandchild may hold.
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._process.returncode is None:
                    await asyncio.sleep(0.005)

    async def stop(self) -> None:
        """Close its input, then send SIGTERM, then SIGKILL, as the protocol asks."""
        descendants: list[psutil.Process] = []
        if not self._sandbox and self._process.returncode is None:
            # Some will have left the process group, as browsers do.
            with suppress(psutil.Error):
                descendants = psutil.Process(self._process.pid).children(recursive=True)
        self._stdin.close()
        await self._exit(_GRACE)
        if self._sandbox:
            await self._sandbox.stop(self._process)
        else:
            for number in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, number)
                await self._exit(_GRACE)
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        if self._watchdog:
            with suppress(ProcessLookupError):
                self._watchdog.kill()
            await self._watchdog.wait()
        self._draining.cancel()
        # Pipes with unread data would stay open, and asyncio has no public way to close them.
        self._process._transport.close()  # type: ignore[attr-defined]
