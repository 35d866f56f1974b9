"""Turn the `when` and `unless` of rules into JSON Schemas.

A call's arguments fit a rule's schema exactly when the rule fires. One schema joins all of a
tool's rules, so that a call which meets none costs a single check in native code.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from remit.core.errors import ConfigError
from remit.core.tool import to_json
from remit.policy.limits import CallRule

type Schema = dict[str, Any]
# JSON Schema's keywords pass every value of another type, which must not excuse a call.
_TYPE_OF = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), "number"),
    **dict.fromkeys(("pattern", "minLength", "maxLength"), "string"),
    **dict.fromkeys(("items", "minItems", "maxItems", "contains"), "array"),
    **dict.fromkeys(("properties", "required", "additionalProperties"), "object"),
}
_OTHER_KEYWORDS = (
    *("type", "enum", "const", "not", "anyOf", "allOf", "oneOf", "if", "then", "else"),
    *("multipleOf", "uniqueItems", "prefixItems", "patternProperties", "propertyNames"),
    *("minProperties", "maxProperties", "minContains", "maxContains", "description"),
)


def check_tests(rule: CallRule) -> None:
    """Raise `ConfigError` if a test is no JSON Schema, or has a keyword that would test nothing."""
    for name, test in rule.when:
        if test == "[]":
            raise ConfigError(f"{rule.source}: the test of `{name}` is blank, so it never holds.")
    keywords = [
        (name, keyword)
        for name, test in rule.when + rule.unless
        for keyword in _keywords(msgspec.json.decode(test))
    ]
    for name, keyword in keywords:
        if keyword not in (*_TYPE_OF, *_OTHER_KEYWORDS):
            raise ConfigError(
                f"{rule.source}: the test of `{name}` has `{keyword}`, which is no JSON "
                f"Schema keyword. A nested argument is written `{name}.{keyword}`."
            )
    if keywords:
        compile_rules([rule])


def _keywords(test: Any) -> Iterator[str]:
    """The keywords of a test's schemas, at every depth."""
    for schema in alternatives(test):
        for keyword, inner in schema.items() if isinstance(schema, dict) else ():
            yield keyword
            if keyword in ("properties", "patternProperties") and isinstance(inner, dict):
                yield from _keywords(list(inner.values()))
            elif keyword not in ("enum", "const"):
                yield from _keywords(inner)


def compile_rules(rules: Sequence[CallRule]) -> Callable[[Any], bool]:
    if not all(rule.when or rule.unless for rule in rules):
        return lambda _: True
    import jsonschema_rs

    # Rules that test one argument, as long lists of them do, become one test of that argument.
    single: dict[str, list[Any]] = {}
    several: dict[str, list[CallRule]] = {}
    others = []
    for rule in rules:
        if len(rule.when) == 1 and not rule.unless:
            single.setdefault(rule.when[0][0], []).append(msgspec.json.decode(rule.when[0][1]))
        elif rule.when:
            several.setdefault(rule.when[0][0], []).append(rule)
        else:
            others.append(_schema(rule))
    # Of rules with several tests, the first ones are joined likewise, and rule out most calls.
    for name, group in several.items():
        first = _could_hold([msgspec.json.decode(rule.when[0][1]) for rule in group])
        each = {"anyOf": [_schema(rule) for rule in group]}
        others.append({"if": {"properties": {name: first}}, "then": each, "else": False})
    joined = [{"properties": {name: _could_hold(tests)}} for name, tests in single.items()]
    try:
        # This engine does not backtrack, so no argument can make a pattern slow.
        patterns = jsonschema_rs.RegexOptions(size_limit=1 << 28)
        schema = {"anyOf": joined + others}
        return jsonschema_rs.Draft202012Validator(
            schema, pattern_options=patterns, offline=True
        ).is_valid
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        problem = str(error).partition("\n")[0]
        raise ConfigError(f"{rules[0].source}: a rule's test is not valid: {problem}") from None


def _schema(rule: CallRule) -> Schema:
    """A missing argument passes `properties` and fails `required`, so the rule fires on both."""
    when = {name: _could_hold(msgspec.json.decode(test)) for name, test in rule.when}
    unless = {name: _surely_holds(msgspec.json.decode(test)) for name, test in rule.unless}
    excused = {"not": {"properties": unless, "required": list(unless)}} if unless else {}
    return {"properties": when, **excused}


def _could_hold(test: Any) -> Schema:
    """Of several values, or of a list's items, one is enough to make a rule fire."""
    scalar, schemas = _compile([*map(_spellings, alternatives(test))])
    return {
        "contains": {
            "anyOf": [*scalar, *({"type": "array", "contains": s} for s in scalar), *schemas, False]
        }
    }


def _spellings(item: Any) -> list[Any]:
    """YAML reads `account: 123` as a number, and the tool may take text; or the reverse."""
    if isinstance(item, bool | int | float):
        return [item, to_json(item).decode()]
    if isinstance(item, str):
        with suppress(msgspec.DecodeError):
            return [item, msgspec.json.decode(item, type=bool | int | float)]
    return [item]


def _surely_holds(test: Any) -> Schema:
    """And it takes all of them to excuse a call."""
    scalar, schemas = _compile(test)
    each = [{"type": "array", "minItems": 1, "items": {"anyOf": scalar}}] if scalar else []
    typed = [_with_type(schema) for schema in schemas]
    return {"minItems": 1, "items": {"anyOf": [*scalar, *each, *typed, False]}}


def _with_type(schema: Schema) -> Schema:
    implied = [_TYPE_OF[key] for key in schema if key in _TYPE_OF]
    return {"type": implied[0], **schema} if implied else schema


def _compile(test: Any) -> tuple[list[Schema], list[Schema]]:
    """Return the schemas of a test's plain values and patterns, and those written as schemas."""
    items = list(alternatives(test))
    starred = [item for item in items if isinstance(item, str) and "*" in item]
    equal = [
        item
        for item in items
        if not (isinstance(item, dict) or (isinstance(item, str) and "*" in item))
    ]
    scalar: list[Schema] = [{"enum": equal}] if equal else []
    if starred:
        regex = "|".join(r"[\s\S]*".join(map(_escape, item.split("*"))) for item in starred)
        scalar.append({"type": "string", "pattern": f"^(?:{regex})$"})
    return scalar, [item for item in items if isinstance(item, dict)]


def alternatives(test: Any) -> Iterator[Any]:
    if isinstance(test, list):
        for item in test:
            yield from alternatives(item)
    else:
        yield test


def _escape(text: str) -> str:
    return re.sub(r"[\\^$.+?()\[\]{}|]", r"\\\g<0>", text)
