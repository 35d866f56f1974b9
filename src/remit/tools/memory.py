"""Notes that last across sessions. They belong to the run's user, whom no argument can name.

The local user works on many projects, so theirs stay in one unless saved for all.
"""

from datetime import datetime

from remit.context.session import CallContext
from remit.core.errors import ToolError, did_you_mean
from remit.core.store import LOCAL_USER, Memory
from remit.core.tool import Tool, ToolResult, tool
from remit.core.words import excerpt, query_terms

MAX_KEY = 200
MAX_TEXT = 20_000
MAX_FOUND = 50
_SHOWN = 500


@tool(name="memory::store", effects={"write"})
async def store(context: CallContext, key: str, text: str, all_projects: bool = False) -> str:
    """Remember a fact for later sessions, under a short key. Replaces what that key held."""
    key = key.strip()
    if not key or len(key) > MAX_KEY or "\n" in key:
        raise ToolError(f"key must be one line of 1 to {MAX_KEY} characters.")
    if not text.strip() or len(text) > MAX_TEXT:
        raise ToolError(f"text must have 1 to {MAX_TEXT:,} characters.")
    project = "" if all_projects else _project(context)
    seen = await _saved(context, key)
    old = await context.store.memories(context.user, key=key, project=project)
    await context.store.remember(context.user, key, text, project=project)
    if all_projects and seen and seen[0].project:
        # Otherwise it would stand in front of the new one.
        await context.store.forget(context.user, key, project=seen[0].project)
        old = [*seen, *old]
    # A model that reused a key by accident can put the old fact back.
    replaced = "\n".join(memory.text for memory in old if memory.text != text)
    return f"Saved. It replaced: {replaced}" if replaced else "Saved."


@tool(name="memory::recall", effects={"read"})
async def recall(context: CallContext, query: str = "") -> ToolResult:
    """Recall what you were told before, by key or by words; with no query, the latest."""
    query = query.strip()
    if not query:
        return _show(await _saved(context, None), "")
    if exact := await _saved(context, query):
        return ToolResult(exact[0].text, exact)
    return _show(await _matching(context, query, 10), query)


@tool(name="memory::search", effects={"read"})
async def search(context: CallContext, query: str, limit: int = 10) -> ToolResult:
    """Search saved facts by words, best match first."""
    limit = max(1, min(limit, MAX_FOUND))
    return _show(await _matching(context, query, limit), query)


@tool(name="memory::forget", effects={"write"})
async def forget(context: CallContext, key: str) -> str:
    """Delete a saved fact."""
    for memory in await _saved(context, key.strip()):
        await context.store.forget(context.user, memory.key, project=memory.project)
        if await _saved(context, memory.key):
            return "Forgotten here. The same key is saved for all projects; forget that one too?"
        return "Forgotten."
    near = await _matching(context, key, 10)
    hint = did_you_mean(key, [memory.key for memory in near])
    raise ToolError(f"Nothing is saved under '{key[:MAX_KEY]}'.{hint}")


def _project(context: CallContext) -> str:
    return context.grant.project if context.user == LOCAL_USER else ""


async def _saved(context: CallContext, key: str | None) -> list[Memory]:
    return await context.store.memories(context.user, key=key, project=_project(context))


async def _matching(context: CallContext, query: str, limit: int) -> list[Memory]:
    project = _project(context)
    return await context.store.search_memories(context.user, query, limit, project=project)


def _show(found: list[Memory], query: str) -> ToolResult:
    rows = []
    for memory in found:
        text = memory.text
        if len(text) > _SHOWN:
            text = f"{excerpt(text, query_terms(query), _SHOWN)} [Recall this key for all of it.]"
        rows.append(f"{memory.key} ({datetime.fromtimestamp(memory.updated):%Y-%m-%d}): {text}")
    nothing = "[No match. Try other words, or recall with no query.]" if query else "[None saved.]"
    return ToolResult("\n".join(rows) or nothing, found)


TOOLS: list[Tool] = [store, recall, search, forget]
