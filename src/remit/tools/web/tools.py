"""Search the web, read a page, and call an HTTP API."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from remit.context.session import CallContext, SessionView
from remit.core.calling import call_off_loop
from remit.core.errors import ToolError
from remit.core.settings import Settings
from remit.core.tool import Needs, Tool, ToolResult, needs_extra, tool
from remit.tools.web.paging import part, part_size

if TYPE_CHECKING:
    from remit.tools.web.text import Document

KEPT_DOCUMENTS = 4
_ACCEPT = "text/markdown, text/html;q=0.9, */*;q=0.8"
# Many servers treat a GET with one of these as the method that it names.
_METHOD_OVERRIDES = {"x-http-method", "x-http-method-override", "x-method-override"}
_SEARCH_VARIABLES = {"brave": "BRAVE_API_KEY", "tavily": "TAVILY_API_KEY", "searxng": "SEARXNG_URL"}


def _search_service(settings: Settings) -> tuple[str, str]:
    """Name the service to use, with its key or address, which is empty if none is set."""
    logins = {name: os.environ.get(key, "").strip() for name, key in _SEARCH_VARIABLES.items()}
    logins["searxng"] = settings.web.searxng_url or logins["searxng"]
    service = settings.web.search
    if service == "auto":
        # Someone who runs SearXNG does not want queries sent elsewhere.
        service = next((name for name in ("searxng", "brave", "tavily") if logins[name]), "ddgs")
    return service, logins.get(service, "")


def _search_missing(settings: Settings) -> str | None:
    service, login = _search_service(settings)
    if service == "ddgs":
        hint = needs_extra("web", "ddgs")(settings)
        return hint and f"{hint}, or set one of {', '.join(_SEARCH_VARIABLES.values())}"
    if service not in _SEARCH_VARIABLES:
        return f"needs web.search to be auto, brave, tavily, searxng or ddgs, not '{service}'"
    return None if login else f"needs {_SEARCH_VARIABLES[service]}, as web.search is '{service}'"


def _request_needs(arguments: dict[str, Any]) -> Needs:
    from remit.tools.web.client import parse_url

    names = {name.lower().replace("_", "-") for name in arguments.get("headers") or {}}
    writes = arguments.get("method", "GET") not in ("GET", "HEAD") or names & _METHOD_OVERRIDES
    effects = frozenset({"write"} if writes else ())
    return Needs(effects=effects, urls=[str(parse_url(arguments["url"]))])


@asynccontextmanager
async def _documents(session: SessionView) -> AsyncIterator[dict[str, Document]]:
    """The latest documents, so that a later part continues the same text with no download."""
    yield {}


# These tools have no time limit of the gate's, which would run on while the user is asked.
@tool(effects={"network"}, missing=_search_missing, timeout=None)
async def web_search(
    context: CallContext,
    query: str,
    count: Annotated[int, Meta(ge=1, le=20)] = 8,
) -> ToolResult:
    """Search the web."""
    from remit.tools.web.search import search

    if not 0 < len(query.strip()) <= 2000:
        raise ToolError("A query must have 1 to 2,000 characters.")
    hits = await search(context, *_search_service(context.settings), query.strip(), count)
    text = "\n\n".join(f"{hit.title}\n{hit.url}\n{hit.snippet}".strip() for hit in hits)
    return ToolResult(text or "No results.", hits)


@tool(
    effects={"network"},
    needs=_request_needs,
    missing=needs_extra("web", "html_to_markdown", "pypdf", "w3lib"),
    timeout=None,
)
async def web_fetch(
    context: CallContext, url: str, offset: Annotated[int, Meta(ge=0)] = 0
) -> ToolResult:
    """Read a web page or PDF as Markdown. A long one gives the next offset."""
    documents = await context.session.resource(_documents)
    document = documents.pop(url, None)
    if document is None or offset == 0:
        document = await _download(context, url)
    heading = f"{document.url[:300]}\n"
    size = part_size(context, heading)
    text, complete = await call_off_loop(document.read, offset + size)
    if len(text) > size:
        documents[url] = document
        if len(documents) > KEPT_DOCUMENTS:
            del documents[next(iter(documents))]
    shown = part(text, offset, size, "web_fetch", complete=complete)
    shown = shown or "[No text. The page may need JavaScript.]"
    return ToolResult(heading + shown, {"url": document.url})


async def _download(context: CallContext, url: str) -> Document:
    from remit.tools.web.client import parse_url, request
    from remit.tools.web.text import is_binary, meta_refresh, open_document

    reply = await request(context, "GET", parse_url(url), {"Accept": _ACCEPT}, forward=meta_refresh)
    if reply.status >= 300 and is_binary(reply):
        raise ToolError(f"HTTP {reply.status} from {reply.url}")
    document: Document = await call_off_loop(open_document, reply)
    if reply.status >= 300:
        raise ToolError(f"HTTP {reply.status} from {reply.url}\n{document.read(0)[0][:500]}")
    return document


@tool(
    effects={"network"},
    needs=_request_needs,
    missing=needs_extra("web", "w3lib"),
    timeout=None,
    # A later call may read what this one wrote.
    serial=True,
    more="For a GET, web_fetch gives it in parts.",
)
async def http_request(
    context: CallContext,
    url: str,
    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] = "GET",
    headers: dict[str, str] | None = None,
    body: str | None = None,
) -> ToolResult:
    """Send an HTTP request; get the status, headers and raw body."""
    from remit.tools.web.client import parse_url, request
    from remit.tools.web.text import decode, is_binary

    headers = dict(headers or {})
    if body and "content-type" not in map(str.lower, headers):
        is_json = body.lstrip().startswith(("{", "["))
        headers["Content-Type"] = "application/json" if is_json else "text/plain; charset=utf-8"
    data = None if body is None else body.encode(errors="replace")
    reply = await request(context, method, parse_url(url), headers, data)
    binary = f"[{len(reply.body):,} bytes of {reply.media_type or 'binary data'}]"
    text = binary if is_binary(reply) else await call_off_loop(decode, reply)
    # The proxy writes `connection`.
    received = [(name, value) for name, value in reply.headers if name != "connection"]
    lines = [f"HTTP {reply.status} {reply.url}", *map(": ".join, received), "", text]
    details = {"status": reply.status, "url": reply.url, "headers": dict(received)}
    return ToolResult("\n".join(lines), details, is_error=reply.status >= 400)


TOOLS: list[Tool] = [web_search, web_fetch, http_request]
