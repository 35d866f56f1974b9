"""gptme's profiles. The format is Remit's, but a glob matches gptme's tool names."""

from msgspec.structs import replace

from remit.core.patterns import wildcard
from remit.profiles.dialects import remit
from remit.profiles.dialects.draft import strings
from remit.profiles.document import Document
from remit.profiles.profile import Profile
from remit.profiles.selection import GROUPS
from remit.profiles.settings_files import SettingsFiles
from remit.profiles.tool_names import GPTME

_TOOLS = {name: (name,) for name in GROUPS} | GPTME


def read(document: Document, settings: SettingsFiles) -> Profile:
    values, warnings = dict(document.values), list(document.warnings)
    origin = replace(document.origin, dialect="gptme")
    tools: list[str] = []
    for entry in strings(values.get("tools", "*")):
        if not (found := _translate(entry)):
            warnings.append(f"{origin.where('tools', entry)}: no tool here stands for {entry}.")
        if line := origin.lines.get(f"tools/{entry}"):
            origin.lines.update({f"tools/{tool}": line for tool in found})
        tools += found
    if "tools" in values or "extends" not in values:
        values["tools"] = list(dict.fromkeys(tools))
    return remit.read(replace(document, values=values, origin=origin, warnings=warnings), settings)


def _translate(entry: str) -> list[str]:
    if "::" in entry:
        return [entry]
    if "." in entry:
        return [f"mcp::{entry.replace('.', '::', 1)}"]
    found = [tool for name in _TOOLS if wildcard(entry.lower(), name) for tool in _TOOLS[name]]
    return [*found, "mcp::*"] if entry == "*" else found
