"""Tools over folders of documents."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from remit.context.session import CallContext
from remit.core.errors import ConfigError, Refusal, ToolError, did_you_mean
from remit.core.settings import Settings
from remit.core.tool import Tool, ToolResult, tool
from remit.core.words import excerpt, query_terms
from remit.masking.names import may_hold_secrets
from remit.tools.knowledge.folders import FolderList, ReadableFolder, absolute
from remit.tools.rows import NOT_UTF8
from remit.tools.web.paging import part, part_size

if TYPE_CHECKING:
    from remit.tools.knowledge.index import Index

PAGE = 200
MAX_HITS = 20


def knowledge_tools(folders: FolderList) -> list[Tool]:
    """Make the `kb_*` tools over these folders, in place of those in the settings."""
    paths = absolute(folders)
    if not paths:
        raise ConfigError("Knowledge needs at least one folder.")
    return _tools(lambda context: paths, None)


def _open(context: CallContext, folders: list[Path]) -> dict[str, ReadableFolder]:
    """Open the folders that the agent may read, keyed by the start of their documents' names."""
    by_prefix, refusals = {}, []
    names = [folder.name for folder in folders]
    for place, folder in enumerate(folders):
        if not folder.is_dir():
            raise ToolError(f"The knowledge folder {folder} does not exist, or is not a folder.")
        earlier = names[:place].count(folder.name)
        prefix = f"{folder.name}~{earlier + 1}/" if earlier else f"{folder.name}/"
        try:
            by_prefix[prefix if len(folders) > 1 else ""] = ReadableFolder(context.grant, folder)
        except Refusal as refusal:
            refusals.append(refusal)
    if not by_prefix:
        raise refusals[0]
    return by_prefix


def _list(by_prefix: dict[str, ReadableFolder], folder: str, offset: int) -> ToolResult:
    within = "" if folder.strip("/") in ("", ".") else folder.strip("/") + "/"
    found = [
        (prefix + name, file.size)
        for prefix, source in by_prefix.items()
        for name, file in source.files()
        if (prefix + name).startswith(within)
    ]
    page = found[offset : offset + PAGE]
    rows = [f"{name} {size}" for name, size in page]
    if offset + PAGE < len(found):
        rows.append(f"[{len(found):,} documents in all. For more use offset={offset + PAGE}.]")
    details = {"paths": [name for name, _ in page], "total": len(found)}
    return ToolResult("\n".join(rows) or "[No documents.]", details)


def _search(
    context: CallContext, by_prefix: dict[str, ReadableFolder], query: str, limit: int
) -> ToolResult:
    from remit.tools.knowledge.index import Document, open_index

    if not (wanted := query_terms(query)):
        raise ToolError("query holds no word to search for.")
    documents = {
        prefix + name: Document(source, name, file)
        for prefix, source in by_prefix.items()
        for name, file in source.files()
        # Profiles share the index, and one of them may reveal such a file.
        if not may_hold_secrets(name)
    }
    # The index holds the documents' text, so it lives in the folder that agents cannot read.
    home = context.settings.folders.data / "knowledge"
    with open_index(home, [source.root for source in by_prefix.values()]) as index:
        left = index.update(documents)
        hits = index.search(wanted, limit)
    rows = [f"{h.document} (offset={h.offset})\n{excerpt(h.text, wanted, 600)}" for h in hits]
    details = [{"path": hit.document, "offset": hit.offset} for hit in hits]
    return ToolResult("\n\n".join([*(rows or ["[No match.]"]), *_gaps(index, left)]), details)


def _gaps(index: Index, left: int) -> list[str]:
    notes = [f"[{left:,} documents are not indexed yet. Search again to go on.]"] if left else []
    if index.problems:
        name, problem = min(index.problems.items())
        example = problem if name.rpartition("/")[2] in problem else f"{name}: {problem}"
        notes.append(f"[Files that cannot be searched: {len(index.problems):,}. {example}]")
    return notes


def _read(by_prefix: dict[str, ReadableFolder], path: str) -> str:
    for prefix, source in by_prefix.items():
        if path.startswith(prefix):
            return source.text(path.removeprefix(prefix), prefix)
    hint = did_you_mean(path, (prefix + path for prefix in by_prefix))
    raise ToolError(f"A document's path starts with one of: {', '.join(by_prefix)}.{hint}")


def _tools(
    folders: Callable[[CallContext], list[Path]], missing: Callable[[Settings], str | None] | None
) -> list[Tool]:
    @tool(effects={"read"}, missing=missing)
    def kb_list(context: CallContext, folder: str = "", offset: int = 0) -> ToolResult:
        """List the knowledge base's documents, with sizes in bytes."""
        return _list(_open(context, folders(context)), folder, max(offset, 0))

    @tool(effects={"read"}, missing=missing)
    def kb_search(context: CallContext, query: str, limit: int = 5) -> ToolResult:
        """Search the knowledge base by words, for the best passages."""
        by_prefix = _open(context, folders(context))
        return _search(context, by_prefix, query, max(1, min(limit, MAX_HITS)))

    @tool(effects={"read"}, missing=missing)
    def kb_read(context: CallContext, path: str, offset: int = 0) -> str:
        """Read a knowledge base document, from a character offset."""
        text = _read(_open(context, folders(context)), path)
        shown = part(text, max(offset, 0), part_size(context, ""), "kb_read")
        return f"{NOT_UTF8}\n{shown}" if "\ufffd" in shown else shown or "[It is empty.]"

    return [kb_list, kb_search, kb_read]


def _missing(settings: Settings) -> str | None:
    hint = f'needs `knowledge = ["FOLDER"]` in {settings.folders.config / "config.toml"}'
    return None if settings.knowledge else hint


TOOLS: list[Tool] = _tools(
    lambda context: absolute(context.settings.knowledge, context.grant.workspace), _missing
)
