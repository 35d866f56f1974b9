"""The search services behind `web_search`."""

import html

import msgspec
from msgspec import Struct

from remit.context.session import CallContext
from remit.core.calling import call_off_loop
from remit.core.errors import Refusal, ToolError
from remit.tools.web.client import parse_url, request

_ADDRESSES = {"brave": "https://api.search.brave.com", "tavily": "https://api.tavily.com"}
MAX_SNIPPET = 500


class Hit(Struct, frozen=True):
    title: str
    url: str
    snippet: str


class _Found(Struct):
    url: str | None = None
    title: str | None = None
    # Brave's name for the snippet, and the others'.
    description: str | None = None
    content: str | None = None


class _Answer(Struct):
    results: list[_Found] = []
    # Brave puts its results here.
    web: _Answer | None = None
    # SearXNG's engines that failed, each with the cause.
    unresponsive_engines: list[list[str]] = []


async def search(
    context: CallContext, service: str, login: str, query: str, count: int
) -> list[Hit]:
    """`login` is the service's key, or SearXNG's address."""
    if service == "ddgs":
        results = await _ask_ddgs(context, query, count)
    else:
        results = await _ask_api(context, service, login, query, count)
    return [
        Hit(_plain(found.title), found.url, _plain(found.description or found.content))
        for found in results
        if found.url
    ][:count]


def _plain(text: str | None) -> str:
    return " ".join((text or "").split())[:MAX_SNIPPET]


async def _ask_api(
    context: CallContext, service: str, login: str, query: str, count: int
) -> list[_Found]:
    configured = login if service == "searxng" else context.settings.base_urls.get(service)
    base = (configured or _ADDRESSES[service]).rstrip("/").removesuffix("/search")
    method, headers, body = "GET", {"Accept": "application/json"}, None
    if service == "brave":
        options = {"q": query, "count": str(count), "text_decorations": "false"}
        url = parse_url(f"{base}/res/v1/web/search").with_query(options)
        headers["X-Subscription-Token"] = login
    elif service == "tavily":
        method, url = "POST", parse_url(f"{base}/search")
        headers |= {"Authorization": f"Bearer {login}", "Content-Type": "application/json"}
        body = msgspec.json.encode({"query": query, "max_results": count})
    else:
        url = parse_url(f"{base}/search").with_query({"q": query, "format": "json"})
    reply = await request(context, method, url, headers, body, configured=bool(configured))
    if reply.status == 403 and service == "searxng":
        raise ToolError("SearXNG answered HTTP 403. Add json to search.formats in its settings.")
    if reply.status != 200:
        said = _plain(reply.body[:10_000].decode(errors="replace").replace(login, "..."))
        raise ToolError(f"Search through {service} failed with HTTP {reply.status}: {said}")
    try:
        answer = msgspec.json.decode(reply.body, type=_Answer)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ToolError(f"The answer from {service} is not search results: {error}") from None
    if answer.unresponsive_engines and not answer.results:
        causes = ", ".join(map(": ".join, answer.unresponsive_engines))
        raise ToolError(f"SearXNG found nothing, and some engines failed: {_plain(causes)}")
    if answer.web is None:
        return answer.results
    return [
        _Found(found.url, html.unescape(found.title or ""), html.unescape(found.description or ""))
        for found in answer.web.results
    ]


async def _ask_ddgs(context: CallContext, query: str, count: int) -> list[_Found]:
    """ddgs tries several engines. The proxy keeps it from those that `hosts` does not allow."""
    async with context.session.egress.proxy() as proxy:
        try:
            found: list[_Found] = await call_off_loop(_run_ddgs, proxy.url, query, count)
        except ToolError as error:
            causes = [*proxy.failures.values(), error]
            raise min(causes, key=lambda cause: not isinstance(cause, Refusal)) from None
    return found


def _run_ddgs(proxy_url: str, query: str, count: int) -> list[_Found]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        rows = DDGS(proxy=proxy_url, timeout=10).text(query, max_results=count)
    except DDGSException as error:
        # It also reports an engine's rate limit as "No results found."
        raise ToolError(f"Search through ddgs gave nothing: {_plain(str(error))}") from None
    return [_Found(row.get("href"), row.get("title"), row.get("body")) for row in rows]
