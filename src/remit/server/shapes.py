"""The bodies of requests and answers. The OpenAPI document is made from these."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from remit.core.events import Event, Receipt
from remit.core.messages import Entry

Name = Annotated[str, Meta(min_length=1, max_length=200)]
RunStatus = Literal["queued", "running", "done", "failed", "cancelled"]


class Attachment(Struct, frozen=True, forbid_unknown_fields=True):
    """An image, in base64."""

    data: Annotated[bytes, Meta(min_length=1)]
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"] = "image/png"


class ChatRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Without `profile`, a session keeps its own. Without `session_id`, a new one starts."""

    message: str
    profile: Name | None = None
    session_id: Name | None = None
    images: Annotated[list[Attachment], Meta(max_length=100)] = []


class StreamRequest(ChatRequest, frozen=True, forbid_unknown_fields=True):
    """With `interactive` off, approvals are refused at once and questions get no answer.

    With `detach`, the run goes on when the connection closes. With `retry`, `message` is empty,
    and the session's last run goes on from where it stopped.
    """

    interactive: bool = True
    detach: bool = False
    retry: bool = False


class Joined(Struct, tag="joined"):
    """A detached run's first event. What it stores starts at `position` in the session."""

    session_id: str
    position: int
    # `None` for a retry, whose message is already stored.
    message: str | None
    images: int


class Settled(Struct, tag="settled"):
    """A detached run's approval or question waits no longer."""

    id: str
    answer: bool | str | None = None
    expired: bool = False


class AnswerRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """`id` is the event's. An approval takes true, false or "session"; a question takes text."""

    id: Name
    answer: bool | str | None


Streamed = Event | Joined | Settled


class Problem(Struct):
    message: str
    type: str


class Failure(Struct, omit_defaults=True):
    """A run that failed after it began also has its session and its receipt so far."""

    error: Problem
    session_id: str | None = None
    receipt: Receipt | None = None


class Done(Struct):
    status: str = "ok"


class ToolCost(Struct):
    id: str
    name: str
    effects: list[str]
    tokens: int


class ProfileView(Struct):
    """`tokens` is the cost of all its tools' definitions. A dynamic profile lists no tools."""

    name: str
    description: str = ""
    dynamic: bool = False
    rules: list[str] = []
    tools: list[ToolCost] = []
    tokens: int = 0
    # The listed tools that it cannot have, each with the rule that removed it.
    removed: dict[str, str] = {}
    error: str | None = None


class ToolDecision(Struct):
    allowed: bool
    reason: str
    rule: str
    # The file and line, where there is one.
    source: str


class SessionSummary(Struct):
    id: str
    profile: str
    model: str
    title: str
    parent_id: str | None
    created: float
    updated: float
    # In a search, the words around the best match.
    excerpt: str


class StoredRun(Struct):
    """The entries from `start` up to `end`. The receipt counts them and subagents' turns."""

    start: int
    end: int
    receipt: Receipt


class SessionView(SessionSummary):
    # The position of the first of `entries`.
    start: int
    entries: list[Entry]
    # Those that end among `entries`.
    runs: list[StoredRun]
    children: list[SessionSummary]
    # From the position of the entry that started a subagent to that one's session id.
    spawned: dict[int, str]


class Outcome(Struct):
    status: RunStatus
    text: str = ""
    receipt: Receipt | None = None
    error: str | None = None
    # It went on after a stop, so its receipt may lack some of what was done before that.
    interrupted: bool = False


class RunView(Outcome, kw_only=True):
    id: str
    session_id: str
    profile: str
    schedule_id: str | None
    created: float


class ScheduleView(Struct):
    id: str
    cron: str
    timezone: str
    profile: str
    prompt: str
    next_run: str


class CompletionMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Any]] | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class CompletionRequest(Struct):
    """`model` is a profile's name. Sampling settings are accepted and have no effect."""

    model: Name
    messages: Annotated[list[CompletionMessage], Meta(min_length=1, max_length=10_000)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    tools: list[Any] | None = None
    response_format: dict[str, Any] | None = None
