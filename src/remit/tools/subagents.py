"""Tools that start subagents, wait for them and steer them."""

import asyncio
from contextlib import nullcontext
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import asdict

from remit.context.session import CallContext, SessionView
from remit.core.errors import ToolError, did_you_mean
from remit.core.events import Receipt
from remit.core.spawner import Child, ChildResult, Task
from remit.core.tool import Tool, ToolResult, tool
from remit.core.truncate import truncate

Role = Literal["general", "explore", "implement", "verify"]


@tool(effects=(), serial=True)
async def agent_spawn(
    context: CallContext,
    agent_id: str,
    prompt: str,
    profile: str | None = None,
    role: Role | None = None,
    isolated: bool | None = None,
    use_subprocess: bool | None = None,
) -> ToolResult:
    """Start a subagent in the background, then use agent_wait. It sees only the prompt. With no
    profile or role it has your tools. isolated gives it a throwaway copy of the workspace."""
    task = Task(
        agent_id=agent_id,
        prompt=prompt,
        profile=profile or None,
        role=role,
        isolated=isolated,
        use_subprocess=use_subprocess,
    )
    result = (await context.session.spawner.spawn(task)).result
    lines = [f"Started {agent_id} with the profile {result.profile}.", *result.notes]
    return ToolResult("\n".join(lines), _details(result))


@tool(effects=(), timeout=None, serial=True, more="Wait for one subagent at a time to see more.")
async def agent_wait(
    context: CallContext,
    agent_id: str = "all",
    timeout: Annotated[float, Meta(ge=0)] | None = None,
    apply: bool = False,
) -> ToolResult:
    """Wait for one subagent's result, or "any" or "all". apply applies an isolated one's patch."""
    session = context.session
    reported = await session.resource(_reported)
    if agent_id in ("any", "all"):
        children = [child for child in session.spawner.children.values() if child not in reported]
        if not children:
            raise ToolError("No subagent is left to wait for.")
    else:
        children = [_child(session, agent_id)]
    until = asyncio.FIRST_COMPLETED if agent_id == "any" else asyncio.ALL_COMPLETED
    await asyncio.wait([child.finished for child in children], timeout=timeout, return_when=until)
    done = [child for child in children if child.finished.done()]
    reported.update(done)
    room = session.output_limit // max(len(done), 1)
    parts = [await _report(child.result, context, apply, room) for child in done]
    if running := [child.result.agent_id for child in children if child not in done]:
        parts.append(f"Still running: {', '.join(running)}.")
    details = [_details(child.result) for child in done]
    failed = bool(done) and all(child.result.status == "failed" for child in done)
    one = agent_id not in ("any", "all") and done
    return ToolResult("\n\n".join(parts), details[0] if one else details, failed)


@tool(effects=(), serial=True)
async def agent_send(context: CallContext, agent_id: str, message: str) -> str:
    """Send a running subagent more instructions."""
    _child(context.session, agent_id).send(message)
    return "Sent."


@tool(effects=(), serial=True)
async def agent_cancel(context: CallContext, agent_id: str) -> str:
    """Stop a subagent and its own subagents."""
    child = _child(context.session, agent_id)
    child.cancel()
    await asyncio.wait([child.finished])
    return f"{agent_id}: {child.result.status}. {_receipt(child.result.receipt)}"


@tool(effects=())
async def agent_list(context: CallContext) -> str:
    """List your subagents, and the profiles that you may start."""
    spawner = context.session.spawner
    lines = [
        f"{name} ({child.result.profile}): "
        f"{child.result.status if child.finished.done() else 'running'}"
        for name, child in spawner.children.items()
    ]
    return "\n".join([*(lines or ["No subagents."]), "", _profiles(spawner.profiles(True))])


async def context(session: SessionView) -> str | None:
    if "tool::agent_spawn" not in session.grant.tools:
        return None
    return _profiles(session.spawner.profiles(False))


def _profiles(purposes: dict[str, str]) -> str:
    lines = (f"- {name}: {' '.join(purpose.split())[:160]}" for name, purpose in purposes.items())
    return "\n".join(["Profiles for subagents:", *lines])


def _reported(session: SessionView) -> nullcontext[set[Child]]:
    return nullcontext(set())


def _child(session: SessionView, agent_id: str) -> Child:
    children = session.spawner.children
    if agent_id not in children:
        raise ToolError(f"There is no subagent '{agent_id}'.{did_you_mean(agent_id, children)}")
    return children[agent_id]


async def _report(result: ChildResult, context: CallContext, apply: bool, room: int) -> str:
    """The runtime's own lines come first, so that the child's text cannot pass for them."""
    lines = [f"{result.agent_id}: {result.status}. {result.error or ''}".rstrip()]
    lines.append(_receipt(result.receipt))
    lines += [note for note in result.notes if not note.startswith("Withheld")]
    if result.text:
        hint = f"agent_wait for {result.agent_id} alone shows more."
        lines.append(f"Its answer:\n{truncate(result.text, max(room - 600, 300), hint)}")
    if result.patch and apply:
        try:
            applied = await context.session.spawner.apply(result, context.call_id)
        except ToolError as error:
            applied = ToolResult(str(error), is_error=True)
        lines.append(f"Its patch was {'not ' if applied.is_error else ''}applied: {applied.text}")
    elif result.patch:
        patch = truncate(result.patch, max(room // 2, 300), "All of it can still be applied.")
        lines.append(
            f"Its changes are in this patch, which agent_wait with apply applies:\n{patch}"
        )
    return "\n".join(lines)


def _receipt(receipt: Receipt) -> str:
    refused = ", ".join(dict.fromkeys(f"{each.tool} ({each.rule})" for each in receipt.refusals))
    return (
        f"Receipt: {receipt.calls} calls; refused: {refused or 'none'}; "
        f"files changed: {', '.join(receipt.files_changed[:50]) or 'none'}."
    )


def _details(result: ChildResult) -> dict[str, Any]:
    return asdict(result) | {"patch": result.patch.encode(errors="replace").decode()}


TOOLS: list[Tool] = [agent_spawn, agent_wait, agent_send, agent_cancel, agent_list]
