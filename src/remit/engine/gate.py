"""The one gate. It decides on each call, runs it and reports it. Nothing else runs a tool."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from remit.context.extensions import Call, Plugin
from remit.context.observer import Observer
from remit.context.session import CallContext, SessionView, current_call
from remit.core.calling import call_off_loop
from remit.core.errors import (
    BadArguments,
    ConfigError,
    Precondition,
    Refusal,
    ToolError,
    describe_error,
)
from remit.core.events import Approval, FilesChanged, Refused, ToolFinished, ToolStarted
from remit.core.messages import Text, ToolCall
from remit.core.protocols import Deny
from remit.core.signature import context_parameter
from remit.core.tool import RELAY, Tool, ToolResult, ToolSpec
from remit.core.truncate import truncate
from remit.engine.used import UsedTools
from remit.policy.decisions import Decider, Decision, decide_tool

MAX_ARGUMENT_CHARACTERS = 32 << 20
# A tool that calls `sys.exit`, as argparse does, must not end the host.
FAILURES = (Exception, SystemExit)


class Gate:
    def __init__(
        self,
        session: SessionView,
        tools: Sequence[Tool],
        plugins: Sequence[Plugin],
        used: UsedTools,
        make_observers: Callable[[], Sequence[Observer]],
    ) -> None:
        self.session = session
        self.tools = {tool.name: tool for tool in tools if tool.id in session.grant.tools}
        self.plugins = plugins
        # Awaited when a call is about to run, which any of them can refuse.
        self.before_run: list[Callable[[], Awaitable[None]]] = []
        # Shortens a long result, given a limit and a hint. A session with a shell keeps the whole.
        self.cut: Callable[[str, int, str], str] = truncate
        self._used = used
        self._decider = Decider(session.grant)
        self._make_observers = make_observers
        self._observers: Sequence[Observer] = ()
        for plugin in plugins:
            if not (plugin.overrides("before_tool_call") or plugin.overrides("after_tool_call")):
                name = type(plugin).__name__
                raise ConfigError(f"The plugin {name} has no before_tool_call or after_tool_call.")

    @property
    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self.tools.values() if RELAY not in tool.id]

    def find(self, call: ToolCall) -> Tool | None:
        return self._find(call.name)

    async def call(self, call: ToolCall) -> ToolResult:
        return await self.invoke(call.name, call.arguments, call.id)

    async def invoke(
        self, name: str, arguments: dict[str, Any] | str, call_id: str = ""
    ) -> ToolResult:
        """Run a call, by wire name or id. A failure or a refusal comes back as a result."""
        context, tool = CallContext(self.session, call_id), self._find(name)
        started = ToolStarted(call_id, name[:100], arguments, tool.id if tool else "", "deny")
        token = current_call.set(context)
        try:
            try:
                # What can reach the workspace may quote a secret file, in arguments or a result.
                if tool and (tool.needs or tool.uses_sandbox or tool.id.startswith("mcp::")):
                    self.session.secrets.load()
                started.arguments = given = _decode(arguments)
                call, parsed, decision = await self._prepare(name, given, context)
                started.outcome, started.rule = decision.outcome, decision.rule
                started.source = decision.source
            except Refusal as refusal:
                started.rule, started.source = refusal.rule, refusal.source
                raise
            finally:
                self.session.emit(started)
            result = await self._carry_out(call, parsed, decision)
        except FAILURES as error:
            result = self._shorten(_failure(error, name), tool)
        except asyncio.CancelledError:
            if context.changes:
                self.session.emit(FilesChanged(context.changes))
            raise
        finally:
            current_call.reset(token)
        result.tool = started.tool
        return self._report(started, result, context.changes)

    async def answer(self, call: ToolCall, work: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        started = ToolStarted(call.id, call.name, call.arguments)
        with suppress(BadArguments):
            started.arguments = _decode(call.arguments)
        self.session.emit(started)
        try:
            result = await work()
        except ToolError as error:
            result = _failure(error, call.name)
        return self._report(started, result, ())

    async def decide(self, name: str, arguments: dict[str, Any] | str) -> Decision:
        """Decide as `invoke` would, and run no tool. Raises `ToolError` for a malformed call."""
        try:
            return (await self._prepare(name, _decode(arguments), CallContext(self.session, "")))[2]
        except Refusal as refusal:
            return Decision.of(refusal)

    async def run_ended(self) -> None:
        for observer in reversed(self._observers):
            await observer.run_ended()

    def _find(self, name: str) -> Tool | None:
        return self.tools.get(name) or next((t for t in self.tools.values() if t.id == name), None)

    async def _prepare(
        self, name: str, arguments: dict[str, Any], context: CallContext
    ) -> tuple[Call, dict[str, Any], Decision]:
        """Return the final call, its parsed arguments, and a decision other than "deny"."""
        grant, tool = self.session.grant, self._find(name)
        if tool is None:
            raise decide_tool(grant, name, self.tools).refusal()
        # A hook may change its arguments in place, and the event holds the caller's.
        call = Call(tool, copy.deepcopy(arguments) if self.plugins else arguments, context)
        parsed = tool.arguments.parse(call.arguments)
        if self.plugins:
            call = await self._before_hooks(call)
            parsed = tool.arguments.parse(call.arguments)
        decision = self._decider.decide(tool, parsed, self._used.ids)
        if decision.outcome == "deny":
            raise decision.refusal()
        return call, parsed, decision

    async def _carry_out(
        self, call: Call, parsed: dict[str, Any], decision: Decision
    ) -> ToolResult:
        if decision.outcome == "ask":
            await self._approve(call, parsed, decision)
        for step in self.before_run:
            await step()
        await self._validate(call, parsed)
        observers: Sequence[Observer] = ()
        if decision.changes:
            observers = self._observers = self._observers or self._make_observers()
        for observer in observers:
            await observer.before_change(call)
        result = await self._execute(call, parsed)
        if not result.refusal:
            self._used.add(call.tool.id)
        # The first observer is the outermost: it sees what the others left.
        for observer in reversed(observers):
            if note := await observer.after_change(call):
                result.content += (Text(self.session.secrets.masker.text(note)),)
        return await self._after_hooks(call, result)

    def _report(
        self, started: ToolStarted, result: ToolResult, changes: Sequence[str]
    ) -> ToolResult:
        session = self.session
        new = [name for name in dict.fromkeys(changes) if not session.has_changed(name)]
        outcome = result.content, result.details, result.is_error, result.refusal
        session.emit(ToolFinished(started.call_id, started.name, *outcome, new, started.tool))
        return result

    async def _before_hooks(self, call: Call) -> Call:
        for plugin in self.plugins:
            if not plugin.overrides("before_tool_call"):
                continue
            source = f"plugin {type(plugin).__name__}"
            try:
                outcome = await call_off_loop(plugin.before_tool_call, call)
            except FAILURES as error:
                outcome = Deny(f"the hook failed: {describe_error(error)}")
            if isinstance(outcome, dict):
                call = Call(call.tool, outcome, call.context)
            elif outcome is not None:
                unclear = f"the hook returned {outcome!r}, not arguments, a Deny or None"
                reason = outcome.reason if isinstance(outcome, Deny) else unclear
                raise Refusal(reason, "before_tool_call", source)
        return call

    async def _approve(self, call: Call, parsed: dict[str, Any], ask: Decision) -> None:
        tool, context = call.tool, call.context
        preview = ask.preview
        if tool.preview and self.session.approver:
            preview = await call_off_loop(tool.preview, parsed, context)
        why = ask.reason, ask.rule, ask.source
        request = Approval(
            context.call_id, tool.id, call.arguments, *why, preview, policy=ask.policy
        )
        await self.session.require_approval(request, ask.scope)

    async def _validate(self, call: Call, parsed: dict[str, Any]) -> None:
        if not (validator := call.tool.validator):
            return
        try:
            async with asyncio.timeout(call.tool.timeout):
                verdict = await call_off_loop(validator, **_wanted(validator, parsed, call.context))
        except FAILURES as error:
            reason = str(error) or type(error).__name__
            raise Precondition(f"Tool precondition failed: {reason}") from None
        if verdict is False or (isinstance(verdict, dict) and not verdict.get("valid")):
            given = verdict.get("reason") if verdict else None
            raise Precondition(f"Tool precondition failed: {given or 'no reason given'}")

    async def _execute(self, call: Call, parsed: dict[str, Any]) -> ToolResult:
        tool = call.tool
        if tool.context_parameter:
            parsed = {**parsed, tool.context_parameter: call.context}
        limit = asyncio.timeout(tool.timeout)
        try:
            async with limit:
                result = ToolResult.of(await call_off_loop(tool.function, **parsed))
        except FAILURES as error:
            late = ToolError(f"{tool.name} did not finish in {tool.timeout or 0:g} seconds.")
            result = _failure(late if limit.expired() else error, tool.name)
        return self._shorten(result, tool)

    async def _after_hooks(self, call: Call, result: ToolResult) -> ToolResult:
        for plugin in self.plugins:
            if not plugin.overrides("after_tool_call"):
                continue
            try:
                outcome = await call_off_loop(plugin.after_tool_call, call, result)
            except FAILURES as error:
                # The hook may be there to redact, so the result cannot go out unchecked.
                raise ToolError(
                    f"{call.tool.name} ran, but its result is withheld: after_tool_call of plugin "
                    f"{type(plugin).__name__} failed: {describe_error(error)}"
                ) from None
            if outcome is not None:
                # A hook that rewords a failure does not turn it into a success.
                before, result = result, ToolResult.of(outcome)
                result.is_error |= before.is_error and not isinstance(outcome, ToolResult)
                result.refusal = before.refusal
        return result

    def _shorten(self, result: ToolResult, tool: Tool | None) -> ToolResult:
        """Secrets are masked first, since a cut could leave a part that no longer matches."""
        masker, limit = self.session.secrets.masker, self.session.output_limit
        result.content = tuple(
            Text(masker.text(part.text)) if isinstance(part, Text) else part
            for part in result.content
        )
        result.details = masker.data(result.details)
        if len(text := result.text) > limit:
            images = (part for part in result.content if not isinstance(part, Text))
            short = self.cut(text, limit, tool.more) if tool else truncate(text, limit)
            result.content = (Text(short), *images)
        return result


def _decode(arguments: dict[str, Any] | str) -> dict[str, Any]:
    if isinstance(arguments, dict):
        return dict(arguments)
    if len(arguments) > MAX_ARGUMENT_CHARACTERS:
        raise BadArguments(f"they are longer than {MAX_ARGUMENT_CHARACTERS:,} characters")
    try:
        # Models send nothing at all for a tool that takes no arguments.
        return msgspec.json.decode(arguments.strip() or "{}", type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadArguments(f"they must be one JSON object: {error}") from None


def _wanted(validator: Any, parsed: dict[str, Any], context: CallContext) -> dict[str, Any]:
    """A validator takes the arguments that it names, and the context if it asks for it."""
    parameters = inspect.signature(validator).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    wanted = {name: value for name, value in parsed.items() if takes_all or name in parameters}
    return {**wanted, name: context} if (name := context_parameter(validator)) else wanted


def _failure(error: BaseException, name: str) -> ToolResult:
    if isinstance(error, BadArguments):
        return ToolResult(f"Bad arguments for {name}: {error}", {"error": "arguments"}, True)
    result = ToolResult(describe_error(error), is_error=True)
    if isinstance(error, Refusal):
        result.refusal = Refused(name[:100], error.reason, error.rule, error.source)
    return result
