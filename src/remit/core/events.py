"""The one event stream. Every front renders these; `--json` prints them as they are."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from remit.core.messages import Content, Usage


class Refused(Struct, frozen=True):
    tool: str
    reason: str
    rule: str
    source: str


class Receipt(Struct):
    """What a run did, counted by the runtime and never by the model."""

    calls: int = 0
    tools: dict[str, int] = {}
    refusals: list[Refused] = []
    files_changed: list[str] = []
    # Those changed files that hold an agent's limits or run code later, such as git hooks.
    protected_changed: list[str] = []
    turns: int = 0
    tokens: Usage = Usage()
    children: dict[str, Receipt] = {}

    def add_effects(self, other: Receipt) -> None:
        self.files_changed = list(dict.fromkeys(self.files_changed + other.files_changed))
        self.protected_changed = list(
            dict.fromkeys(self.protected_changed + other.protected_changed)
        )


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
    call_id: str
    name: str
    arguments: Any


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


class TurnFinished(Struct, tag="turn"):
    """The model finished one reply."""

    usage: Usage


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


class Question(Struct, tag="question"):
    """The model asks the user something, through `ask_user`."""

    call_id: str
    text: str
    options: list[str] = []
    agent: str = ""


class Notice(Struct, tag="notice"):
    """A warning, a retry or a compaction: for the person, not the model."""

    text: str


class ChildEvent(Struct, tag="child"):
    agent_id: str
    event: Event


Status = Literal["done", "failed", "cancelled"]


class Result(Struct, tag="result"):
    """The last event of every run."""

    text: str
    session_id: str
    receipt: Receipt
    status: Status = "done"
    error: str | None = None


Event = (
    Started
    | TextDelta
    | ReasoningDelta
    | ToolStarted
    | ToolProgress
    | ToolFinished
    | TurnFinished
    | Approval
    | Question
    | Notice
    | ChildEvent
    | Result
)
type Emit = Callable[[Event], None]


def discard(event: Event) -> None:
    """An `Emit` for when nobody listens."""
