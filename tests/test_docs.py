"""The manual's examples run, its links lead somewhere, and its reference is current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import reference
from remit.tools import FAMILIES
from remit.tools.catalogue import family

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)
    )
]


@pytest.mark.parametrize("code", BLOCKS)
def test_a_python_block_runs(workspace, code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_tool_reference_is_current():
    assert reference.PAGE.read_text() == reference.render(), "run: python -m docs.reference"


@pytest.mark.parametrize("name", FAMILIES)
def test_the_table_of_ids_agrees_with_each_family(name):
    assert sorted(tool.id for tool in family(name).TOOLS) == sorted(FAMILIES[name])
