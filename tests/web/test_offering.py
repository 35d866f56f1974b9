import pytest

from remit.core.tokens import spec_tokens
from remit.tools.browser import tools as browser
from remit.tools.desktop import tools as desktop
from remit.tools.web import tools as web
from tests.site import require_browser


def test_the_tools_average_90_tokens_or_fewer():
    tokens = [spec_tokens(tool.spec) for family in (web, browser, desktop) for tool in family.TOOLS]
    assert sum(tokens) <= 90 * len(tokens)


async def test_the_research_profile_fits_1000_tokens(gate):
    require_browser()
    research = await gate("research")
    assert {"web_search", "web_fetch", "browser_action", "memory_store"} <= research.tools.keys()
    assert sum(map(spec_tokens, research.specs)) <= 1000


@pytest.mark.parametrize(
    ("name", "setting", "hint"),
    [
        ("web_search", 'search = "brave"', "BRAVE_API_KEY"),
        ("web_search", 'search = "bingo"', "not 'bingo'"),
        ("browser_navigate", 'chromium = "no-such-program"', "web.chromium"),
        ("screenshot", "", "DISPLAY"),
    ],
)
async def test_a_tool_that_cannot_work_is_withheld_with_a_hint(
    gate, configure, monkeypatch, name, setting, hint
):
    monkeypatch.delenv("DISPLAY", raising=False)
    configure(f"[web]\n{setting}")
    opened = await gate(tools=[f"tool::{name}"])
    assert name not in opened.tools
    assert hint in opened.session.grant.removed[f"tool::{name}"].reason
