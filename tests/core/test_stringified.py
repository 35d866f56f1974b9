from dataclasses import dataclass
from typing import Any, Literal

import pydantic
import pytest

from remit import Needs, tool
from remit.context.extensions import Plugin
from remit.core.errors import BadArguments
from remit.core.protocols import Deny
from remit.core.signature import SchemaArguments, TypedArguments


@dataclass
class Jar:
    size: int
    label: str = ""


class Lid(pydantic.BaseModel):
    sizes: list[int]


def pack(
    start: int,
    value: Any = None,
    name: str = "",
    fruit: list[str] = (),
    jars: list[Jar] = (),
    pair: tuple[int, str] = (0, ""),
    weights: dict[str, float] | None = None,
    either: int | str = 0,
    level: Literal["auto"] | int = 0,
    seal: bool = False,
    lid: Lid | None = None,
): ...


TYPED = TypedArguments(pack)


@pytest.fixture(params=[TYPED, SchemaArguments(TYPED.schema)], ids=["typed", "raw"])
def parser(request):
    return request.param


@pytest.mark.parametrize(
    ("given", "converted"),
    [
        ({"fruit": '["fig", "plum"]'}, {"fruit": ["fig", "plum"]}),
        ({"fruit": '["1"]'}, {"fruit": ["1"]}),
        ({"jars": ['{"size": "3", "label": "4"}']}, {"jars": [{"size": 3, "label": "4"}]}),
        ({"pair": ["1", "2"]}, {"pair": [1, "2"]}),
        ({"weights": '{"a": "0.5"}'}, {"weights": {"a": 0.5}}),
        ({"seal": "false", "level": "3"}, {"seal": False, "level": 3}),
        ({"seal": "True"}, {"seal": True}),
        ({"lid": '{"sizes": "[1]"}'}, {"lid": {"sizes": [1]}}),
        ({"either": "7", "value": "[1]", "name": "[1]"}, None),
        ({"value": {"deep": ["1"]}, "name": "null"}, None),
    ],
)
def test_strings_are_converted_only_where_the_schema_leaves_no_doubt(parser, given, converted):
    arguments, clean = {"start": "2", **given}, {"start": 2, **(converted or given)}
    assert parser.parse(arguments) == parser.parse(clean)
    assert arguments == clean


@pytest.mark.parametrize(
    "given",
    [
        *({"start": text} for text in ("two", "2.5", "true", "007", "", '"2"')),
        {"start": 1, "fruit": "fig"},
        {"start": 1, "fruit": "[" * 100_000},
        {"start": 1, "seal": "1"},
    ],
)
def test_a_string_that_holds_no_value_of_the_type_is_a_bad_argument(given):
    with pytest.raises(BadArguments):
        TYPED.parse(given)


def test_a_converted_value_must_still_fit_the_schema():
    schema = {
        "properties": {"n": {"allOf": [{"$ref": "#/definitions/n"}]}, "next": {"$ref": "#"}},
        "definitions": {"n": {"type": ["integer", "null"], "maximum": 5}},
    }
    raw = SchemaArguments(schema)
    assert raw.parse({"n": "null", "next": {"n": "5"}}) == {"n": None, "next": {"n": 5}}
    with pytest.raises(BadArguments, match="6 is greater"):
        raw.parse({"n": "6"})
    with pytest.raises(BadArguments):
        raw.check({"n": "5"})


async def test_path_rules_judge_the_converted_value(gate, workspace):
    @tool(effects=["write"], needs=lambda arguments: Needs(writes=arguments["paths"]))
    def touch(paths: list[str]) -> str:
        return "touched"

    touching = await gate(tools=[touch])
    assert (await touching.invoke("touch", {"paths": '["a"]'})).text == "touched"
    assert (await touching.invoke("touch", {"paths": '["a", "../b"]'})).refusal


async def test_hooks_judge_the_converted_value(gate):
    @tool
    def wipe(force: bool = False) -> str:
        return "wiped"

    class NoForce(Plugin):
        def before_tool_call(self, call):
            return Deny("no force") if call.arguments["force"] is True else None

    wiping = await gate(tools=[wipe], plugins=[NoForce()])
    assert (await wiping.invoke("wipe", {"force": "true"})).refusal
    assert (await wiping.invoke("wipe", {"force": "false"})).text == "wiped"
