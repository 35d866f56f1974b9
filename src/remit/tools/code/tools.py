"""Tools for source code: analyze, explain, format, lint and test."""

from typing import Any

from remit.context.session import CallContext
from remit.core.tool import Needs, Tool, ToolResult, needs_extra, path_arguments, tool
from remit.tools.files.fileio import is_folder

_GRAMMARS = [f"tree_sitter_{name}" for name in ("python", "javascript", "typescript", "go", "rust")]
_parsing_tool = tool(
    effects={"read"}, needs=path_arguments(reads=["path"]), missing=needs_extra("code", *_GRAMMARS)
)
# These run the project's own code and configuration, which no `commands` rule can judge.
_RUNS_PROJECT: dict[str, Any] = {"escapes": ["commands"], "timeout": 900}


@_parsing_tool
def code_analyze(context: CallContext, path: str = ".", offset: int = 0) -> ToolResult:
    """Outline a source file or folder: definitions, lines, complexity. Python, JS, TS, Go, Rust."""
    from remit.tools.code.outlining import outline_file, outline_folder

    real = context.readable(path)
    if is_folder(context, real):
        return outline_folder(context, real, offset)
    return outline_file(context, context.grant.relative(str(real)), offset)


@_parsing_tool
def code_explain(context: CallContext, symbol: str, path: str = ".") -> ToolResult:
    """Explain a function or class: its source, docs and callers. E.g. parse or Parser.parse."""
    from remit.tools.code.explaining import explain

    return explain(context, symbol, path)


@tool(
    effects={"read", "write", "exec"},
    needs=lambda arguments: Needs(writes=[arguments["path"]]),
    **_RUNS_PROJECT,
)
async def code_format(context: CallContext, path: str = ".") -> ToolResult:
    """Rewrite a file or folder with the project's formatter."""
    from remit.tools.code.running import run_formatter

    return await run_formatter(context, path)


@tool(effects={"read", "exec"}, needs=path_arguments(reads=["path"]), **_RUNS_PROJECT)
async def code_lint(context: CallContext, path: str = ".") -> ToolResult:
    """Run the project's linter on a file or folder."""
    from remit.tools.code.running import run_checks

    return await run_checks(context, "lint", path)


@tool(effects={"read", "exec"}, needs=path_arguments(reads=["path"]), **_RUNS_PROJECT)
async def code_test(context: CallContext, path: str = ".", name: str = "") -> ToolResult:
    """Run the project's tests and summarize failures. `name` selects tests by name."""
    from remit.tools.code.running import run_checks

    return await run_checks(context, "test", path, name)


TOOLS: list[Tool] = [code_analyze, code_explain, code_format, code_lint, code_test]
