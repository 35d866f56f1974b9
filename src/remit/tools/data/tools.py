"""Tools for JSON, CSV, YAML and regexes. Each takes text or a path, and most can write a file."""

from typing import Any

from remit.context.session import CallContext
from remit.core.errors import ToolError
from remit.core.tool import Tool, ToolResult, needs_extra, path_arguments, tool
from remit.tools.data.job import SECONDS
from remit.tools.data.run import run_job


def _preview(arguments: dict[str, Any], context: CallContext) -> str:
    if not (save_to := arguments.get("save_to")):
        return ""
    verb = "Overwrite" if context.writable(save_to).exists() else "Create"
    options = (
        f"{name}: {str(value)[:2000]}"
        for name, value in arguments.items()
        if name != "save_to" and value not in (None, "")
    )
    return "\n".join((f"{verb} {save_to}, from", *options))


# `save_to` adds the write effect to a call, so a read-only profile keeps these tools.
_DATA: dict[str, Any] = {
    "effects": {"read"},
    "needs": path_arguments(reads=["path"], writes=["save_to"]),
    "preview": _preview,
    "timeout": SECONDS,
}
# A query that runs this long is more likely endless than large.
_JQ = _DATA | {"missing": needs_extra("data", "jq"), "timeout": 120}
_REGEX = _DATA | {"missing": needs_extra("data", "re2")}


@tool(**_DATA)
async def json_parse(
    context: CallContext, text: str | None = None, path: str = "", save_to: str = ""
) -> ToolResult:
    """Validate and show JSON or JSON Lines, from text or path."""
    return await run_job(context, text, path, save_to)


@tool(**_DATA)
async def json_stringify(
    context: CallContext,
    text: str | None = None,
    path: str = "",
    save_to: str = "",
    indent: int = 2,
) -> ToolResult:
    """Reformat JSON; indent 0 minifies."""
    if not 0 <= indent <= 16:
        raise ToolError("indent must be from 0 to 16.")
    return await run_job(context, text, path, save_to, indent=indent)


@tool(**_JQ)
async def json_query(
    context: CallContext, query: str, text: str | None = None, path: str = "", as_is: bool = False
) -> ToolResult:
    """Get values from JSON text or a JSON, CSV or YAML file with jq."""
    return await run_job(context, text, path, query=query, as_is=as_is, target="results")


@tool(**_JQ)
async def json_transform(
    context: CallContext,
    query: str,
    text: str | None = None,
    path: str = "",
    save_to: str = "",
    as_is: bool = False,
) -> ToolResult:
    """Reshape data with jq; save_to a .json, .jsonl, .csv or .yaml file."""
    return await run_job(context, text, path, save_to, query=query, as_is=as_is)


@tool(**_DATA)
async def csv_parse(
    context: CallContext,
    text: str | None = None,
    path: str = "",
    save_to: str = "",
    delimiter: str = "",
    header: bool = True,
    skip: int = 0,
    encoding: str = "",
    as_is: bool = False,
) -> ToolResult:
    """Convert CSV text or a path to JSON rows of strings. save_to writes a file.

    Args:
        skip: Lines above the header
    """
    if not 0 <= skip < 1 << 32:
        raise ToolError("skip is the number of lines above the header.")
    options = {"delimiter": delimiter, "header": header, "skip": skip, "as_is": as_is}
    return await run_job(
        context, text, path, save_to, source="csv", encoding=encoding if path else "", **options
    )


@tool(**_DATA)
async def csv_stringify(
    context: CallContext,
    text: str | None = None,
    path: str = "",
    save_to: str = "",
    delimiter: str = "",
) -> ToolResult:
    """Convert a JSON array of objects, as text or a path, to CSV."""
    return await run_job(context, text, path, save_to, target="csv", output_delimiter=delimiter)


@tool(**_DATA)
async def yaml_parse(
    context: CallContext, text: str | None = None, path: str = "", save_to: str = ""
) -> ToolResult:
    """Convert YAML text or a path to JSON."""
    return await run_job(context, text, path, save_to, source="yaml")


@tool(**_DATA)
async def yaml_stringify(
    context: CallContext, text: str | None = None, path: str = "", save_to: str = ""
) -> ToolResult:
    """Convert JSON text or a path to YAML."""
    return await run_job(context, text, path, save_to, target="yaml")


@tool(**_REGEX)
async def regex_test(
    context: CallContext, pattern: str, text: str | None = None, path: str = ""
) -> ToolResult:
    """Tell whether an RE2 regex matches in text or a file."""
    return await run_job(context, text, path, source="text", target="verdict", pattern=pattern)


@tool(**_REGEX)
async def regex_match(
    context: CallContext, pattern: str, text: str | None = None, path: str = "", save_to: str = ""
) -> ToolResult:
    """Extract all matches of an RE2 regex, with lines and groups."""
    return await run_job(context, text, path, save_to, source="text", pattern=pattern)


@tool(**_REGEX)
async def regex_replace(
    context: CallContext,
    pattern: str,
    replacement: str,
    text: str | None = None,
    path: str = "",
    save_to: str = "",
) -> ToolResult:
    r"""Replace RE2 matches; \1 is a group. Only save_to changes a file."""
    options = {"pattern": pattern, "replacement": replacement}
    return await run_job(context, text, path, save_to, source="text", target="text", **options)


TOOLS: list[Tool] = [
    json_parse,
    json_stringify,
    json_query,
    json_transform,
    csv_parse,
    csv_stringify,
    yaml_parse,
    yaml_stringify,
    regex_test,
    regex_match,
    regex_replace,
]
