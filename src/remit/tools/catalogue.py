"""Every tool that a profile could name. A built-in family is imported when one is needed."""

import copy
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

from remit.core.errors import ConfigError
from remit.core.tool import Tool, hashed_wire_name, wire_name
from remit.tools import FAMILIES, MODULES

FAMILY_OF = {tool_id: family for family, ids in FAMILIES.items() for tool_id in ids}
BUILT_IN_NAMES = {tool_id: wire_name(tool_id) for tool_id in FAMILY_OF}


class Catalogue:
    def __init__(self, added: Iterable[Tool] = ()) -> None:
        """An added tool replaces the built-in with its id. On a clash of wire names, the later
        tool gets a suffix, so that adding a tool renames no other."""
        self.names = dict(BUILT_IN_NAMES)
        self._added: dict[str, Tool] = {}
        taken = set(self.names.values())
        given: dict[str, Tool] = {}
        for tool in added:
            if tool.id in given:
                if given[tool.id].function is not tool.function:
                    raise ConfigError(f"Two different tools have the id {tool.id}. Rename one.")
                continue
            given[tool.id] = tool
            if tool.name in taken and tool.id not in self.names:
                tool = copy.copy(tool)
                tool.name = hashed_wire_name(tool.id, tool.name)
                vars(tool).pop("spec", None)
            taken.add(tool.name)
            self.names[tool.id] = tool.name
            self._added[tool.id] = tool

    def load(self, tool_id: str) -> Tool:
        if tool_id in self._added:
            return self._added[tool_id]
        tools: Iterable[Tool] = family(FAMILY_OF[tool_id]).TOOLS
        return next(tool for tool in tools if tool.id == tool_id)

    def is_built_in(self, tool_id: str) -> bool:
        return tool_id not in self._added


def not_replaced(tools: Iterable[Tool], own: Iterable[Tool]) -> list[Tool]:
    """A profile's own tool replaces a plugin's or a parent's with the same id."""
    owned = {tool.id for tool in own}
    return [tool for tool in tools if tool.id not in owned]


def family(name: str) -> ModuleType:
    return import_module(f"remit.tools.{MODULES.get(name, name)}")
