"""Write docs/tools.md from the tool catalogue: `python -m docs.reference`."""

from pathlib import Path

from remit.core.tokens import spec_tokens
from remit.core.tool import Tool
from remit.tools import FAMILIES
from remit.tools.catalogue import family

PAGE = Path(__file__).with_name("tools.md")
INTRODUCTION = """# Tools

Generated from the catalogue by `python -m docs.reference`. Tokens are o200k, for the definition as
Chat Completions sends it. `?` marks an optional argument. A tool whose library or program is
missing is not offered, and `remit doctor` says what to install.

Behaviour and limits: [files, git and code](files.md), [shell and Python](enforcement.md),
[web, browser and desktop](web.md), [data and ops](data.md),
[chats, memory, knowledge and skills](sessions.md), [subagents](subagents.md).
"""


def row(tool: Tool) -> str:
    required = tool.parameters.get("required", ())
    names = [name + "?" * (name not in required) for name in tool.parameters.get("properties", ())]
    effects = ", ".join([*sorted(tool.effects), *["approval"] * tool.approval]) or "none"
    description = " ".join(tool.description.split())
    for special in "\\|*<":
        description = description.replace(special, f"\\{special}")
    cells = (f"`{tool.id}`", ", ".join(names), effects, str(spec_tokens(tool.spec)), description)
    return f"| {' | '.join(cells)} |"


def render() -> str:
    lines = [INTRODUCTION]
    for name in FAMILIES:
        lines += [
            f"## {name.capitalize()}\n",
            "| Id | Arguments | Effects | Tokens | Description |",
        ]
        lines += ["|---|---|---|---|---|", *map(row, family(name).TOOLS), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())
