"""The two ways in which small models are trained to write a tool call."""

import re

from msgspec import Struct

OPEN, CLOSE = "<tool_call>", "</tool_call>"
_CALL = re.compile(
    rf'{OPEN}[\s\[]*\{{"name": "([^"]*)", "arguments": (.*?)(?:\}}[\]\n]{CLOSE})?\s*\Z', re.S
)


class CallFormat(Struct, frozen=True):
    # For the system prompt, with TOOLS in place of the tools.
    instructions: str
    # What stands between the tags and the call's JSON object.
    before: str
    after: str
    # The tags in a grammar. The engine fails on a quoted tag that is one token of the model's.
    tags: tuple[str, str]

    def head(self, name: str) -> str:
        return f'{self.before}{{"name": "{name}", "arguments": '

    def write(self, name: str, arguments: str) -> str:
        return f"{OPEN}{self.head(name)}{arguments}}}{self.after}{CLOSE}"


def read_call(text: str) -> tuple[str, str] | None:
    """Return the name and the arguments of a call in either format, even if it was cut short."""
    found = _CALL.match(text)
    return (found[1], found[2]) if found else None


# SmolLM2's format, whose tags are plain text that any model can write.
PLAIN = CallFormat(
    f"""You have these tools. An argument marked ? is optional.
TOOLS

To use a tool, reply with only this:
{OPEN}[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]{CLOSE}
Use a tool whenever you lack a fact. Do not guess.""",
    before="[",
    after="]",
    tags=(f'"{OPEN}"', f'"{CLOSE}"'),
)
# The Hermes format, for models that have a token for each tag, such as SmolLM3.
HERMES = CallFormat(
    f"""### Tools

You may call these functions. An argument marked ? is optional.

<tools>
TOOLS
</tools>

To call a function, reply with only this:
{OPEN}
{{"name": <function-name>, "arguments": <args-json-object>}}
{CLOSE}
Call a function whenever you lack a fact. Do not guess.""",
    before="\n",
    after="\n",
    tags=(OPEN, CLOSE),
)
