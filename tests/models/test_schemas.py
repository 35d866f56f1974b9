import copy
import json
import random

import jsonschema_rs
import pytest

from remit import Agent, Profile, Tool
from remit.core.errors import ModelError
from remit.core.tool import ToolSpec
from remit.models.schemas import Unfixable, adapt, simplify
from tests.model_server import Raw, error
from tests.models.support import READ, Events, ask, sdk_accepts, user

DIALECTS = ["openai", "anthropic", "gemini"]
GEMINI_FIELDS = {
    *("type", "format", "description", "nullable", "enum", "items", "properties", "required"),
    *("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"),
    *("pattern", "anyOf", "default", "minimum", "maximum"),
}
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def having(**properties):
    return {"type": "object", "properties": properties}


def nodes(schema):
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    children += [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    for child in [*children, schema.get("items")]:
        if isinstance(child, dict):
            yield from nodes(child)


def assert_provider_rules(schema, dialect):
    jsonschema_rs.meta.validate(schema)
    jsonschema_rs.Draft202012Validator(schema)
    assert schema["type"] == "object" and "properties" in schema
    assert not {"oneOf", "anyOf", "allOf", "enum", "not", "$ref", "$schema"} & schema.keys()
    for node in nodes(schema):
        assert "array" not in node.get("type", ()) or "items" in node
        if dialect == "gemini":
            assert node.keys() <= GEMINI_FIELDS
            assert isinstance(node.get("type", ""), str) and node.get("type") != "null"
            assert all(isinstance(value, str) for value in node.get("enum", ()))
            assert set(node.get("required", ())) <= node.get("properties", {}).keys()
            assert "anyOf" not in node or len(node) == 1


@pytest.mark.parametrize(
    ("provider", "dialect"),
    [
        ("openai-chat", "openai"),
        ("openai-responses", "openai"),
        ("anthropic", "anthropic"),
        ("gemini", "gemini"),
        ("openrouter", "openai"),
        ("ollama", "openai"),
    ],
)
async def test_real_schemas_go_through_every_adapter(shared, serve, provider, dialect):
    files = [shared / "data/tool-search" / name / "tools.jsonl" for name in ("livemcp", "github")]
    tools = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    specs = [
        ToolSpec(f"t{n}", t.get("description") or "", t["inputSchema"]) for n, t in enumerate(tools)
    ]
    server, model = serve(provider, ["Fine."] * 20)
    events = Events()
    for start in range(0, len(specs), 128):
        await ask(model, events, specs[start : start + 128])
    assert events.notices == []
    assert all(sdk_accepts(provider, request) for request in server.requests)
    sent = [tool.get("function", tool) for request in server.requests for tool in request["tools"]]
    assert len(sent) == len(specs) > 500
    for spec, tool in zip(specs, sent, strict=True):
        schema = tool.get("parameters") or tool.get("input_schema") or having()
        assert_provider_rules(schema, dialect)
        assert schema["properties"].keys() >= spec.parameters.get("properties", {}).keys()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_alternatives_at_the_top_become_one_object(dialect):
    by_id = {**having(id=NUMBER, repo=TEXT), "required": ["repo", "id"]}
    by_name = {**having(name=TEXT, repo=TEXT), "required": ["repo", "name"]}
    schema = adapt({"oneOf": [by_id, {"$ref": "#/$defs/n"}], "$defs": {"n": by_name}}, dialect)
    assert schema == {
        **having(id=NUMBER, repo=TEXT, name=TEXT),
        "required": ["repo"],
        "description": "Give (repo, id) or (repo, name).",
    }


def test_trimming_spares_arguments_and_values_that_are_named_like_keywords():
    kept = having(title={"default": {"title": "x"}}, definitions=TEXT)
    assert (
        adapt({**kept, "title": "T", "$schema": "x", "$defs": {"unused": TEXT}}, "openai") == kept
    )


def test_older_drafts_are_respelt():
    old = having(
        pair={"type": "array", "items": [TEXT], "additionalItems": False},
        size={"type": "int", "minimum": 0, "exclusiveMinimum": True, "required": True},
    )
    assert adapt(old, "anthropic") == having(
        pair={"type": "array", "prefixItems": [TEXT], "items": False},
        size={"type": "integer", "exclusiveMinimum": 0},
    )


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_recursive_schema_still_takes_deep_values(dialect):
    schema = adapt(having(name=TEXT, child={"$ref": "#"}), dialect)
    assert_provider_rules(schema, dialect)
    assert jsonschema_rs.is_valid(schema, {"child": {"child": {"child": {"name": "x"}}}})
    assert not jsonschema_rs.is_valid(schema, {"child": {"name": 1}})


def test_gemini_is_told_in_words_what_it_has_no_field_for():
    size = {"anyOf": [{**NUMBER, "enum": [1, 2]}, {"type": "null"}], "description": "Size."}
    assert adapt(having(size=size), "gemini") == having(
        size={**NUMBER, "nullable": True, "description": "Size. (enum: [1,2])"}
    )


def test_references_that_multiply_are_refused_for_gemini():
    doubling = {
        f"d{n}": having(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"})
        for n in range(40)
    }
    with pytest.raises(Unfixable, match="too large"):
        adapt({"$ref": "#/$defs/d0", "$defs": {**doubling, "d40": TEXT}}, "gemini")


@pytest.mark.parametrize(
    ("schema", "says"),
    [
        (TEXT, "not an object"),
        (having(a={"$ref": "other.json"}), "refers to other.json"),
        (having(a={"$ref": "#/$defs/gone"}), "refers to #/$defs/gone"),
        ({"$ref": "#"}, "refers only to itself"),
        ({"properties": ["a"]}, "`properties`"),
        (having(a="string"), "where a schema belongs"),
    ],
)
async def test_only_the_unfixable_tool_is_set_aside(serve, provider, schema, says):
    server, model = serve(provider, ["a", "b"])
    chat, events = model.chat("", [ToolSpec("broken", "", schema), READ]), Events()
    await chat.reply([user("Hi")], events)
    await chat.reply([user("Hi")], events)
    assert b"broken" not in server.bodies[0] and b"file_read" in server.bodies[0]
    assert len(events.notices) == 1 and says in events.notices[0]


def test_anthropic_cannot_take_every_argument_name():
    with pytest.raises(Unfixable, match=r"filter\[id\]"):
        adapt(having(**{"filter[id]": TEXT}), "anthropic")


def random_schema(rng, depth):
    leaves = [TEXT, NUMBER, {"type": "array"}, {"const": "a"}, {"enum": [1, "a"]}, True]
    leaves += [{"type": ["string", "integer"]}, {"$ref": "#/definitions/small"}]
    if not depth or rng.random() < 0.3:
        return rng.choice(leaves)
    a, b = random_schema(rng, depth - 1), random_schema(rng, depth - 1)
    return rng.choice(
        [
            {"type": "array", "items": a, "title": "List"},
            {**having(a=a, title=b), "required": rng.choice([[], ["a"]])},
            {**having(a=a), "additionalProperties": False},
            {rng.choice(["anyOf", "oneOf", "allOf"]): [a, b]},
        ]
    )


def random_value(rng, depth):
    if not depth or rng.random() < 0.5:
        return rng.choice([1, 9, "a", "b", [], {}])
    a, b = random_value(rng, depth - 1), random_value(rng, depth - 1)
    return rng.choice([[a], {"a": a}, {"a": a, "title": b}])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_adapting_never_narrows_and_only_gemini_widens_below_the_top(dialect):
    rng, accepted = random.Random(3), 0
    for _ in range(400):
        small = {"small": {**NUMBER, "exclusiveMaximum": 5}}
        original = {**having(a=random_schema(rng, 3)), "definitions": small}
        untouched = copy.deepcopy(original)
        adapted = adapt(original, dialect)
        assert original == untouched
        assert_provider_rules(adapted, dialect)
        before, after = map(jsonschema_rs.Draft202012Validator, (original, adapted))
        for value in ({"a": random_value(rng, 3)} for _ in range(20)):
            accepted += (valid := before.is_valid(value))
            if valid or dialect != "gemini":
                assert after.is_valid(value) == valid, (original, value)
    assert accepted > 1000


SLUG = {"type": "string", "pattern": "^(?!-)[a-z-]+$"}
FUSSY = ToolSpec("deploy", "Deploy.", having(name=SLUG, env={"type": "object"}))


def sent_schema(request, position):
    tool = request["tools"][position]
    return tool.get("input_schema") or tool.get("function", tool)["parameters"]


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Invalid schema for function 'deploy': '^(?!-)[a-z-]+$' is not a 'regex'."),
        Raw({"error": {"message": "Not supported.", "param": "tools[1].parameters"}}, 400),
        error(400, "Invalid JSON schema: regex lookaround is not supported."),
        error(500, "JSON schema conversion failed: Unsupported pattern syntax"),
    ],
)
async def test_a_refused_schema_is_sent_in_a_simpler_form(serve, provider, refusal):
    server, model = serve(provider, [refusal, "a", "b"])
    chat, events = model.chat("", [READ, FUSSY]), Events()
    for _ in range(2):
        await chat.reply([user("Hi")], events)
    assert sent_schema(server.requests[1], 1) == having(
        name={**TEXT, "description": '(pattern: "^(?!-)[a-z-]+$")'}, env=having()
    )
    assert sent_schema(server.requests[1], 0) == READ.parameters
    assert server.bodies[1] == server.bodies[2] and events.notices == []


async def test_a_free_form_object_can_go_as_text_and_calls_meet_the_original(serve, workspace):
    made = []
    deploy = Tool(lambda **given: made.append(given), name="deploy", parameters=FUSSY.parameters)
    calls = [("deploy", {"name": name, "env": '{"a": 1}'}) for name in ("-bad", "good")]
    refusal = error(400, "function_declarations[0].parameters: should be non-empty for OBJECT type")
    server, model = serve("openai", [refusal, refusal, calls, "Done."])
    await Agent(Profile("p", tools=[deploy]), model).run("Deploy")
    assert sent_schema(server.requests[2], 0)["properties"]["env"]["type"] == "string"
    assert made == [{"name": "good", "env": {"a": 1}}]


async def test_a_tool_is_set_aside_only_when_its_simplest_form_is_refused(serve):
    refusal = error(400, "Invalid schema for function 'deploy'.")
    server, model = serve("openai", [refusal] * 3 + ["a"])
    await ask(model, events := Events(), [READ, FUSSY])
    assert [len(request["tools"]) for request in server.requests] == [2, 2, 2, 1]
    assert len(events.notices) == 1


async def test_an_error_that_no_simpler_schema_cures_is_reported(serve):
    server, model = serve("openai", [error(400, "Bad schema somewhere.")] * 9)
    with pytest.raises(ModelError, match="Bad schema somewhere"):
        await ask(model, tools=[READ, FUSSY])
    assert len(server.requests) == 3


def test_simplifying_never_narrows_and_leaves_the_original_alone():
    rng = random.Random(5)
    for _ in range(200):
        original = {**having(a=random_schema(rng, 3)), "definitions": {"small": NUMBER}}
        adapted = adapt(original, "openai")
        untouched = copy.deepcopy(adapted)
        before, after = map(jsonschema_rs.Draft202012Validator, (adapted, simplify(adapted)))
        assert adapted == untouched
        for value in ({"a": random_value(rng, 3)} for _ in range(20)):
            assert after.is_valid(value) or not before.is_valid(value), (original, value)
