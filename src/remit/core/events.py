"""The one event stream. Every front renders these; `--json` prints them as they are."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from remit.core.messages import Content, Usage

Outcome = Literal["allow", "ask", "deny"]


class Refused(Struct, frozen=True):
    tool: str
    reason: str
    rule: str
    source: str


class Receipt(Struct):
    """What a run did, counted from its events and never by the model."""

    calls: int = 0
    tools: dict[str, int] = {}
    refusals: list[Refused] = []
    files_changed: list[str] = []
    # Protected files, such as git hooks, that a command changed. The change may have been undone.
    protected_changed: list[str] = []
    turns: int = 0
    tokens: Usage = Usage()
    children: dict[str, Receipt] = {}
    # In US dollars, descendants included. `None` if a model's price is not known.
    cost: float | None = 0.0
    # What the run changed or deleted, and undo cannot bring back.
    lost: list[str] = []
    # The ids of isolated subagents' patches that are stored and not applied.
    patches: list[str] = []


class Started(Struct, tag="start"):
    session_id: str
    profile: str
    model: str
    # The wire names that the model is offered.
    tools: list[str]


class TextDelta(Struct, tag="text"):
    text: str


class ReasoningDelta(Struct, tag="reasoning"):
    text: str


class ToolStarted(Struct, tag="tool_call"):
    """The gate has decided on a call, and nothing of it has run yet."""

    call_id: str
    name: str
    # As the caller wrote them. A hook may add what the caller must not see.
    arguments: Any
    # The tool's id, if the name stands for a granted one.
    tool: str = ""
    # What the gate decided. For a call that is malformed, "deny" with no rule.
    outcome: Outcome = "allow"
    rule: str = ""
    source: str = ""


class ToolProgress(Struct, tag="tool_progress"):
    call_id: str
    text: str


class ToolFinished(Struct, tag="tool_result"):
    call_id: str
    name: str
    content: tuple[Content, ...]
    details: Any
    is_error: bool
    refusal: Refused | None = None
    # Files that a file tool changed for the first time in this run.
    changed: list[str] = []
    tool: str = ""


class FilesChanged(Struct, tag="files_changed"):
    """Changes that no call's result names, such as those of commands."""

    paths: list[str]
    # Those that hold an agent's limits or run code later.
    protected: list[str] = []
    # What undo cannot bring back, since no checkpoint holds it.
    lost: list[str] = []


class PatchStored(Struct, tag="patch"):
    """An isolated subagent's patch was stored, or has now been applied."""

    patch_id: str
    applied: bool = False


class TurnFinished(Struct, tag="turn"):
    """The model finished one reply."""

    usage: Usage
    # The reply was a summary of the history, and so no turn of the run.
    summary: bool = False


class Approval(Struct, tag="approval"):
    """A question to the user before a call runs."""

    call_id: str
    tool: str
    arguments: Any
    reason: str
    rule: str
    source: str
    # The command, the diff or the address in question.
    preview: str = ""
    # The subagent that asks, if it is not the main agent.
    agent: str = ""
    # The machine's policy asks, so `--yes` does not answer.
    policy: bool = False


class Answered(Struct, tag="answer"):
    """How an approval ended."""

    call_id: str
    rule: str
    approved: bool
    # The user, or what answered for them, such as `--yes`.
    by: str = ""
    expired: bool = False


class Question(Struct, tag="question"):
    """The model asks the user something, through `ask_user`."""

    call_id: str
    text: str
    options: list[str] = []
    agent: str = ""


class Notice(Struct, tag="notice"):
    """A warning, a retry or a compaction: for the person, not the model."""

    text: str


class Connection(Struct, tag="connection"):
    """The egress check allowed or refused a connection of a tool or a command."""

    host: str
    port: int
    allowed: bool
    # The rule that decided, and where it was written. Empty for a public host under no `hosts`.
    rule: str = ""
    source: str = ""


class ChildEvent(Struct, tag="child"):
    agent_id: str
    event: Event
    # It works in a copy, so the files that it changes are not the workspace's.
    isolated: bool = False


Status = Literal["done", "failed", "cancelled"]
# Why a run stopped asking the model, if it was not for an error.
Stop = Literal["answer", "output_limit", "budget", "loop"]


class Result(Struct, tag="result"):
    """The last event of every run."""

    text: str
    session_id: str
    receipt: Receipt
    status: Status = "done"
    error: str | None = None
    stop: Stop = "answer"
    # The answer as a value, if the run was given an output type or schema.
    output: Any = None


Event = (
    Started
    | TextDelta
    | ReasoningDelta
    | ToolStarted
    | ToolProgress
    | ToolFinished
    | FilesChanged
    | PatchStored
    | TurnFinished
    | Approval
    | Answered
    | Question
    | Notice
    | Connection
    | ChildEvent
    | Result
)
type Emit = Callable[[Event], None]


def discard(event: Event) -> None:
    """An `Emit` for when nobody listens."""
