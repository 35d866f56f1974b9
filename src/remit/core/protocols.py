"""The seams between the engine and its adapters."""

from asyncio import StreamReader, StreamWriter
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec import Struct

from remit.core.errors import ToolError
from remit.core.events import Approval, Emit, Question
from remit.core.messages import AssistantMessage, Message, ToolCall
from remit.core.tool import Tool, ToolResult, ToolSpec


class Chat(Protocol):
    """One session's line to a model. It may keep what it has already encoded."""

    async def reply(self, history: Sequence[Message], emit: Emit) -> AssistantMessage:
        """Emit deltas and return the whole reply. Raises `ModelError` or `ContextOverflow`.

        Between calls `history` grows at its end, or is replaced by a compacted one.
        """


class Model(Protocol):
    name: str
    context_window: int
    max_tools: int | None

    def chat(self, system: str, tools: Sequence[ToolSpec]) -> Chat: ...


class Menu(Protocol):
    """What a model or an MCP client sees and calls: the gate, or tool search in front of it."""

    @property
    def specs(self) -> Sequence[ToolSpec]: ...

    def find(self, call: ToolCall) -> Tool | None:
        """Return the granted tool that a call would run."""

    async def call(self, call: ToolCall) -> ToolResult:
        """Run a call. A failure or a refusal comes back as a result with `is_error`."""


class GateMenu(Menu, Protocol):
    """The gate, as tool search sees it."""

    async def answer(self, call: ToolCall, work: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        """Report and run a call that is about the list of tools, and so needs no decision."""


class Process(Protocol):
    """A running program. asyncio's fits, and so can one in a container or on another machine."""

    @property
    def pid(self) -> int:
        """Of a process on this machine. Signals go to its descendants, if it has any."""

    @property
    def returncode(self) -> int | None: ...

    @property
    def stdin(self) -> StreamWriter | None: ...

    @property
    def stdout(self) -> StreamReader | None: ...

    @property
    def stderr(self) -> StreamReader | None: ...

    async def wait(self) -> int: ...


class Sandbox(Protocol):
    """Where one session's programs run."""

    @property
    def scratch(self) -> Path:
        """A private writable folder, at the same path inside and outside."""

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: int | None = DEVNULL,
        stdout: int | None = PIPE,
        stderr: int | None = PIPE,
        pass_fds: Sequence[int] = (),
    ) -> Process:
        """Start a program, in the workspace by default. `env` adds to the sandbox's own."""

    async def stop(self, process: Any) -> None:
        """End a program that `spawn` returned, and all that it started."""

    def explain(self, output: str) -> str:
        """Given a failed command's output, name the rule that probably stopped it, or nothing."""

    async def aclose(self) -> None:
        """End every program, and remove the scratch folder."""


class Proxy(Protocol):
    """A loopback HTTP proxy for one tool."""

    url: str
    # Why the latest connections failed, by host and port.
    failures: dict[tuple[str, int], ToolError]

    async def admit(self, host: str, port: int, call_id: str, *, configured: bool = False) -> None:
        """Check a host that a call names, asking the user if need be."""


class Egress(Protocol):
    """The one check on where a session may connect."""

    async def resolve(self, host: str, port: int, *, call_id: str | None = None) -> list[str]:
        """Return the addresses to connect to, and to no other, or raise `Refusal`."""

    async def proxy_url(self) -> str:
        """Return a loopback HTTP proxy that applies `resolve` to every connection."""

    def proxy(self) -> AbstractAsyncContextManager[Proxy]: ...

    async def aclose(self) -> None: ...


class Deny(Struct, frozen=True):
    """A refusal with a reason for the model, from a `before_tool_call` hook or an approver."""

    reason: str


# "session" also approves the same question for the rest of the session.
Answer = bool | Literal["session"] | Deny
type Approver = Callable[[Approval], Answer | Awaitable[Answer]]
type Asker = Callable[[Question], str | Awaitable[str | None] | None]
