"""Turn a session's events and stored messages into the protocol's updates."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from acp import schema

from remit.core.events import (
    ChildEvent,
    Event,
    Notice,
    ReasoningDelta,
    TextDelta,
    ToolFinished,
    ToolProgress,
    ToolStarted,
)
from remit.core.messages import AssistantMessage, Entry, ToolMessage, UserMessage, text_of
from remit.interactive.attachments import without_attachments
from remit.interactive.calls import PLAN, coming_change, kind_of, title_of

MAX_TITLE = 300
# Each update replaces a call's content, so only the end of live output is sent.
LIVE_CHARACTERS = 4000


class Updates:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        # Of the calls that are running.
        self.diffs: dict[str, list[Any]] = {}
        self._output: dict[str, str] = {}

    def of(self, event: Event, agent: str = "") -> Iterator[Any]:
        if isinstance(event, ChildEvent):
            yield from self.of(event.event, f"{agent}[{event.agent_id}] ")
        elif isinstance(event, TextDelta) and not agent:
            yield schema.AgentMessageChunk(content=text(event.text))
        elif isinstance(event, ReasoningDelta) and not agent:
            yield schema.AgentThoughtChunk(content=text(event.text))
        elif isinstance(event, Notice):
            yield remark(agent + event.text)
        elif isinstance(event, ToolStarted):
            yield self._started(event, agent)
        elif isinstance(event, ToolProgress) and (key := agent + event.call_id) in self._output:
            shown = self._output[key] = (self._output[key] + event.text)[-LIVE_CHARACTERS:]
            yield schema.ToolCallProgress(
                tool_call_id=key, status="in_progress", content=[verbatim(shown)]
            )
        elif isinstance(event, ToolFinished):
            yield self._finished(agent + event.call_id, text_of(event.content), event.is_error)
            if event.tool == PLAN and not agent and not event.is_error and event.details:
                yield schema.AgentPlanUpdate(entries=list(map(_step, event.details["todos"])))

    def unfinished(self) -> Iterator[Any]:
        for key in list(self.diffs):
            yield self._finished(key, "Stopped.", failed=True)

    def replay(self, entries: Iterable[Entry]) -> Iterator[Any]:
        for entry in entries:
            if isinstance(entry, UserMessage):
                yield schema.UserMessageChunk(content=text(without_attachments(entry.text)))
            elif isinstance(entry, ToolMessage):
                yield self._finished(entry.call_id, text_of(entry.content), entry.is_error)
            elif isinstance(entry, AssistantMessage):
                if entry.text:
                    yield schema.AgentMessageChunk(content=text(entry.text))
                for call in entry.calls:
                    given = call.arguments
                    with suppress(ValueError, RecursionError):
                        given = msgspec.json.decode(given)
                    started = ToolStarted(call.id, call.name, given, f"tool::{call.name}")
                    yield self._started(started, "")
        yield from self.unfinished()

    def _started(self, call: ToolStarted, agent: str) -> schema.ToolCallStart:
        key = agent + call.call_id
        self._output[key] = ""
        # A subagent may work in a copy, whose changes are not the workspace's.
        self.diffs[key] = [
            schema.FileEditToolCallContent(
                path=os.path.join(self._workspace, hunk.path),
                old_text=None if hunk.is_new else hunk.side("-"),
                new_text=hunk.side("+"),
            )
            for hunk in ([] if agent else coming_change(call))
        ]
        paths = [diff.path for diff in self.diffs[key]]
        if call.tool == "tool::file_read" and call.outcome != "deny" and not agent:
            with suppress(KeyError, TypeError):
                paths.append(os.path.join(self._workspace, call.arguments["path"]))
        return schema.ToolCallStart(
            tool_call_id=key,
            title=(agent + title_of(call.tool, call.name, call.arguments))[:MAX_TITLE],
            kind=kind_of(call.tool),
            status="in_progress" if call.outcome == "allow" else "pending",
            content=self.diffs[key],
            locations=[schema.ToolCallLocation(path=path) for path in dict.fromkeys(paths)],
            raw_input=call.arguments,
        )

    def _finished(self, key: str, output: str, failed: bool) -> schema.ToolCallProgress:
        self._output.pop(key, None)
        diffs = self.diffs.pop(key, [])
        return schema.ToolCallProgress(
            tool_call_id=key,
            status="failed" if failed else "completed",
            content=diffs if diffs and not failed else [verbatim(output)],
            raw_output=output,
        )


def text(words: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=words)


def remark(words: str) -> schema.AgentMessageChunk:
    """Remit's own words, set apart from the model's."""
    return schema.AgentMessageChunk(content=text(f"\n\n{_fenced(words)}\n\n"))


def verbatim(words: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=text(_fenced(words)))


def _fenced(words: str) -> str:
    """Editors render Markdown, in which a tool's output could hide text or load an image."""
    fence = "`" * (max(map(len, re.findall("``+", words)), default=2) + 1)
    return f"{fence}\n{words}\n{fence}"


def _step(todo: dict[str, Any]) -> schema.PlanEntry:
    status: Any = "completed" if todo["status"] == "done" else todo["status"]
    return schema.PlanEntry(content=todo["text"], priority="medium", status=status)
