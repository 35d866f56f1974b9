"""Gather the parts of a session's system prompt."""

from remit.context.extensions import ContextProvider, RequestContext
from remit.context.session import SessionView
from remit.core.calling import call_users
from remit.core.protocols import Model
from remit.engine.prompt import base_prompt
from remit.engine.session import PromptPart, Session
from remit.profiles.resolved import Resolved
from remit.tools.catalogue import family


def prompt_parts(resolved: Resolved, request: RequestContext) -> list[PromptPart]:
    """Remit's own text, the tool families', the profile's, and its context providers'."""

    def given_the_request(provider: ContextProvider) -> PromptPart:
        async def provide(_: SessionView) -> object:
            return await call_users(provider, request, "context provider")

        return provide

    on_files = not {"files", "edits", "shell", "python"}.isdisjoint(resolved.families)

    async def base(_: SessionView) -> str:
        # Made when it is asked for, since it holds the date.
        return base_prompt(resolved.grant, on_files)

    modules = map(family, resolved.families)
    return [
        base,
        *(module.context for module in modules if hasattr(module, "context")),
        resolved.system_prompt,
        *(each if isinstance(each, str) else given_the_request(each) for each in resolved.context),
    ]


def follow_instructions(session: Session, resolved: Resolved, model: Model) -> str:
    """Return the project's instructions, and have deeper folders' come with their files."""
    # To `isolated`, the workspace is content that may be hostile.
    wary = any(each.name == "isolated" for each in resolved.profile.lineage())
    if wary or {"files", "edits"}.isdisjoint(resolved.families):
        return ""
    from remit.tools.instructions import Instructions

    instructions = Instructions(
        session, model.context_window, lambda: session.loop.history.compactions
    )
    # First, so that the user's own hooks see what it adds.
    session.gate.plugins = [instructions, *resolved.plugins]
    return instructions.at_start()
