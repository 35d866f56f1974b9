"""The one gate. It lists a grant's tools, and nothing else runs one."""

import asyncio
import inspect
from collections.abc import Sequence
from typing import Any

import msgspec

from remit.context.extensions import Call, Deny, Plugin
from remit.context.session import CallContext, Session, current_call
from remit.core.calling import call_off_loop
from remit.core.errors import (
    BadArguments,
    ConfigError,
    Precondition,
    Refusal,
    ToolError,
    describe_error,
    did_you_mean,
)
from remit.core.events import Approval, Refused
from remit.core.messages import Text, ToolCall
from remit.core.signature import context_parameter
from remit.core.tool import Tool, ToolResult, ToolSpec, wire_name
from remit.core.truncate import truncate
from remit.policy.decisions import Ask, judge

MAX_ARGUMENT_CHARACTERS = 32 << 20
# A tool that calls `sys.exit`, as argparse does, must not end the host.
FAILURES = (Exception, SystemExit)


class Gate:
    def __init__(
        self, session: Session, tools: Sequence[Tool], plugins: Sequence[Plugin] = ()
    ) -> None:
        self.session = session
        self.tools = {tool.name: tool for tool in tools if tool.id in session.grant.tools}
        self.plugins = plugins
        for plugin in plugins:
            if not (plugin.overrides("before_tool_call") or plugin.overrides("after_tool_call")):
                name = type(plugin).__name__
                raise ConfigError(f"The plugin {name} has no before_tool_call or after_tool_call.")

    @property
    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self.tools.values()]

    def find(self, call: ToolCall) -> Tool | None:
        return self._find(call.name)

    async def call(self, call: ToolCall) -> ToolResult:
        return await self.invoke(call.name, call.arguments, call.id)

    async def invoke(
        self, name: str, arguments: dict[str, Any] | str, call_id: str = ""
    ) -> ToolResult:
        """Run a call, by wire name or id. A failure or a refusal comes back as a result."""
        context = CallContext(self.session, call_id)
        tool = self._find(name)
        token = current_call.set(context)
        try:
            call, parsed, ask = await self.prepare(name, arguments, context)
            if ask:
                await self._approve(call, parsed, ask)
            await self._validate(call, parsed)
            result = await self._after_hooks(call, await self._execute(call, parsed))
        except FAILURES as error:
            result = self._shorten(_failure(error, name), tool)
        finally:
            current_call.reset(token)
        result.tool = tool.id if tool else ""
        self._count(result)
        return result

    async def prepare(
        self, name: str, arguments: dict[str, Any] | str, context: CallContext
    ) -> tuple[Call, dict[str, Any], Ask | None]:
        """Decide on a call without running it. Raises `Refusal` or `BadArguments`."""
        tool = self._find(name)
        if tool is None:
            raise self._not_granted(name)
        call = Call(tool, _decode(arguments), context)
        parsed = tool.arguments.parse(call.arguments)
        if self.plugins:
            call = await self._before_hooks(call)
            parsed = tool.arguments.parse(call.arguments)
        return call, parsed, judge(tool, parsed, context)

    def _find(self, name: str) -> Tool | None:
        return self.tools.get(name) or next((t for t in self.tools.values() if t.id == name), None)

    def _not_granted(self, name: str) -> Refusal:
        grant = self.session.grant
        for tool_id, removal in grant.removed.items():
            if name in (tool_id, wire_name(tool_id)):
                return Refusal(f"{name} {removal.reason}", removal.rule, removal.source)
        hint = did_you_mean(name, self.tools).removesuffix("?")
        reason = f"the profile '{grant.profile}' has no tool {name[:100]}"
        return Refusal(f"{reason}.{hint}?" if hint else reason, "tools", grant.source)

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

    async def _approve(self, call: Call, parsed: dict[str, Any], ask: Ask) -> None:
        tool, context = call.tool, call.context
        preview = ask.preview
        if tool.preview and self.session.approver:
            preview = await call_off_loop(tool.preview, parsed, context)
        request = Approval(
            context.call_id, tool.id, call.arguments, ask.reason, ask.rule, ask.source, preview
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
        limit = self.session.output_limit
        if len(text := result.text) > limit:
            images = (part for part in result.content if not isinstance(part, Text))
            short = truncate(text, limit, tool.more) if tool else truncate(text, limit)
            result.content = (Text(short), *images)
        return result

    def _count(self, result: ToolResult) -> None:
        receipt = self.session.receipt
        receipt.calls += 1
        if result.refusal:
            receipt.refusals.append(result.refusal)
        elif result.tool:
            receipt.tools[result.tool] = receipt.tools.get(result.tool, 0) + 1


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
