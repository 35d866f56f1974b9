"""Find what in a model request would make the provider use the network for the agent."""

from collections.abc import Iterator
from typing import Any

# Names are compared in lower case and without underscores, since Gemini takes both spellings.
# Any other kind of tool may run at the provider.
_LOCAL_TOOLS = ("function", "custom", "namespace", "toolsearch", "applypatch", "localshell")
# These name a server, or something stored at the provider that can hold tools.
_HOSTED_FIELDS = (
    *("mcpservers", "container", "websearchoptions", "plugins", "prompt", "cachedcontent"),
    "conversation",
)
_ADDRESS_FIELDS = ("url", "imageurl", "fileurl", "fileuri", "videourl", "audiourl")
# What lies below these is the model's or a tool's own data, which the provider does not act on.
_DATA_FIELDS = ("args", "response", "schema", "responseschema", "responsejsonschema", "metadata")


def hosted_uses(body: dict[str, Any], model: str) -> Iterator[str]:
    if "search" in model or ":online" in model:
        yield f"the model {model}, which searches the web"
    for key, value in body.items():
        if value not in (None, [], "") and _plain(key) in _HOSTED_FIELDS:
            yield f"`{key}`"
    pending: list[Any] = [body]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict) and item.get("type") != "tool_use":
            for key, value in item.items():
                name = _plain(key)
                if name == "tools":
                    yield from _hosted_tools(value)
                elif isinstance(value, str):
                    if name in _ADDRESS_FIELDS and not value.startswith("data:"):
                        yield f"a file to fetch (`{key}`)"
                elif name not in _DATA_FIELDS:
                    pending.append(value)


def _hosted_tools(tools: Any) -> Iterator[str]:
    pending = [tools]
    while pending:
        tool = pending.pop()
        if isinstance(tool, list):
            pending += tool
        elif isinstance(tool, dict):
            pending.append(tool.get("tools"))
            if kind := tool.get("type"):
                if not _plain(str(kind)).startswith(_LOCAL_TOOLS):
                    yield f"the tool {kind}"
            elif "input_schema" not in tool:
                # Gemini names a tool by its key.
                yield from (f"the tool {k}" for k in tool if _plain(k) != "functiondeclarations")


def _plain(name: str) -> str:
    return name.replace("_", "").lower()
