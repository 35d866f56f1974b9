"""Tool search: when a grant is too big to send, show the model only the tools that it needs.

Importing this package is cheap. Ranking is imported when something is first searched.
"""

from collections.abc import Sequence
from pathlib import Path

from remit.core.protocols import GateMenu, Menu
from remit.core.tool import Tool
from remit.search.budget import fits
from remit.search.cards import card
from remit.search.index import ToolIndex, search_tools

__all__ = ["ToolIndex", "card", "open_menu", "search_tools"]


async def open_menu(
    gate: GateMenu,
    tools: Sequence[Tool],
    *,
    budget: int | None,
    max_tools: int | None,
    pin: Sequence[str],
    first_request: str,
    offered: Sequence[str],
    cache: Path,
) -> Menu:
    """Return the gate itself if its definitions fit, else a menu that searches them.

    Args:
        tools: The granted tools behind `gate`.
        budget: Tokens of definitions, or `None` for no limit.
        max_tools: The provider's cap on their number.
        pin: Id patterns or wire names of tools to list, whatever the budget.
        offered: The names that this session's first run listed, so that it lists them again.
    """
    if fits(gate.specs, budget, max_tools):
        return gate
    from remit.search.menu import SearchMenu

    menu = SearchMenu(gate, tools, budget, max_tools, cache)
    if not menu.restore(offered):
        await menu.choose(pin, first_request)
    return menu
