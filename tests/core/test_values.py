import re
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Meta

from remit import CallContext, ConfigError, matches, tool
from remit.core.errors import BadArguments, Refusal
from remit.core.patterns import covers, host_matches, wildcard
from remit.core.tool import wire_name
from remit.core.truncate import truncate
from remit.policy.grant import Grant
from remit.policy.limits import Rule

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


@seeded
@given(st.text("ab*.?[", max_size=7), st.text("ab.?[", max_size=7))
def test_only_a_star_is_special(pattern, text):
    expected = re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text)
    assert wildcard(pattern, text) == bool(expected)


@seeded
@given(
    st.lists(st.sampled_from(["a", "b", "*", "**", "a*"]), max_size=4),
    st.lists(st.sampled_from(["a", "b", "ab"]), max_size=5),
)
def test_a_path_pattern_covers_what_it_matches_and_all_below(pattern, path):
    pieces = ["(?:[^/]+/)*" if p == "**" else p.replace("*", "[^/]*") + "/" for p in pattern]
    expected = re.match("".join(pieces), "".join(f"{name}/" for name in path))
    assert covers(pattern, path) == bool(expected)


def test_matches():
    assert matches("tool::code_analyze", ["tool::web_*", "tool::code_*"])
    assert not matches("tool::web_search", ["tool::file_*"])


@pytest.mark.parametrize(
    ("pattern", "host", "port", "expected"),
    [
        ("*.example.test", "API.example.test.", 443, True),
        ("*.example.test", "badexample.test", 443, False),
        ("localhost:8000", "localhost", 8001, False),
        ("[::1]:80", "::1", 80, True),
    ],
)
def test_host_patterns(pattern, host, port, expected):
    assert host_matches(pattern, host, port) is expected


@seeded
@given(st.text(min_size=1, max_size=80))
def test_wire_names_are_legal(name):
    assert re.fullmatch(r"[a-zA-Z0-9_-]{1,48}", wire_name(f"mcp::server::{name}"))


def test_long_output_keeps_both_ends_and_says_how_to_get_the_rest():
    short = truncate("\n".join(f"line {n}" for n in range(5000)), 1000, "Use start and end.")
    assert len(short) <= 1000
    assert short.startswith("line 0\n")
    assert short.endswith("line 4999")
    assert "Use start and end." in short


@dataclass
class Address:
    city: str


class Options(TypedDict):
    fast: bool


class Parcel(pydantic.BaseModel):
    kilos: float = pydantic.Field(gt=0)


@tool
def ship(
    context: CallContext,
    to: Address,
    parcel: Parcel,
    options: Options | None = None,
    copies: Annotated[int, Meta(ge=1)] = 1,
    by: Literal["air", "sea"] = "sea",
):
    """Ship a parcel.

    Args:
        copies: How many labels.
    """


def test_a_schema_comes_from_hints_constraints_and_the_docstring():
    properties = ship.parameters["properties"]
    assert ship.description == "Ship a parcel."
    assert ship.parameters["required"] == ["to", "parcel"]
    assert "context" not in properties
    assert properties["copies"]["minimum"] == 1
    assert properties["copies"]["description"] == "How many labels."
    assert properties["parcel"]["properties"]["kilos"]["exclusiveMinimum"] == 0
    parsed = ship.arguments.parse({"to": {"city": "Oslo"}, "parcel": {"kilos": 2}})
    assert (parsed["to"], parsed["parcel"]) == (Address("Oslo"), Parcel(kilos=2))


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"to": {"city": 1}}, "to.city"),
        ({"parcel": {"kilos": -1}}, "parcel.kilos"),
        ({"options": {}}, "fast"),
        ({"copies": 0}, "copies"),
        ({"by": "rail"}, "by"),
        ({"speed": 1}, "speed"),
    ],
)
def test_an_argument_error_names_the_field(change, field):
    with pytest.raises(BadArguments, match=f"`{field}`"):
        ship.arguments.parse({"to": {"city": "Oslo"}, "parcel": {"kilos": 2}} | change)


def test_a_raw_schema_is_checked():
    raw = tool(dict, name="raw", parameters={"properties": {"n": {"type": "integer"}}})
    with pytest.raises(BadArguments, match="`n`"):
        raw.arguments.parse({"n": "one"})


def test_a_misspelt_effect_is_an_error():
    with pytest.raises(ConfigError, match="Did you mean 'write'"):
        tool(dict, effects={"writes"})


def test_a_rule_with_no_source_still_forbids():
    grant = Grant(profile="p", workspace="/w", hide=(Rule("a", ""),), protect=(Rule("b", ""),))
    for path in ("/w/a", "/w/b"):
        with pytest.raises(Refusal):
            grant.check_write(path)
