"""Turn a function's signature, or a raw JSON Schema, into a schema and an argument parser."""

import inspect
import re
import typing
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec

from remit.core.errors import BadArguments, ConfigError

_SECTION = re.compile(r"^(?:Args|Arguments|Parameters|Returns|Raises):\s*$|^:\w+[^:\n]*:", re.M)
_ARGS = re.compile(r"^(?:Args|Arguments|Parameters):\s*\n((?:[ \t]+.*\n?|\n)*)", re.M)
_GOOGLE_ARG = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.M)
_SPHINX_ARG = re.compile(r"^():param (?:\S+ )?(\w+):(.*(?:\n[ \t]+.*)*)", re.M)


def describe(function: Callable[..., Any]) -> str:
    """Return a docstring up to its first section."""
    prose = _SECTION.split(inspect.getdoc(function) or "", maxsplit=1)[0]
    return "\n".join(" ".join(part.split()) for part in prose.strip().split("\n\n"))


def _describe_parameters(function: Callable[..., Any]) -> dict[str, str]:
    doc = inspect.getdoc(function) or ""
    found = _GOOGLE_ARG.findall(args[1]) if (args := _ARGS.search(doc)) else []
    return {name: " ".join(text.split()) for _, name, text in found + _SPHINX_ARG.findall(doc)}


def context_parameter(function: Callable[..., Any]) -> str | None:
    """Name the parameter that is annotated `CallContext`, if there is one."""
    for name, parameter in inspect.signature(function).parameters.items():
        hint = parameter.annotation
        label = hint if isinstance(hint, str) else getattr(hint, "__name__", "")
        if label.rpartition(".")[2] == "CallContext":
            return name
    return None


class TypedArguments:
    """Arguments as a function's type hints describe them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # Pydantic checks the parameters that use it, so that its constraints hold.
        self._adapters: dict[str, Any] = {}
        try:
            self._struct = msgspec.defstruct(
                "Arguments", self._fields(), kw_only=True, forbid_unknown_fields=True
            )
        except (TypeError, NameError) as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> ConfigError:
        return ConfigError(f"Cannot make a schema for tool {self._function.__name__}: {error}")

    def _fields(self) -> list[Any]:
        hints = typing.get_type_hints(self._function, include_extras=True)
        context = context_parameter(self._function)
        fields: list[Any] = []
        for name, parameter in inspect.signature(self._function).parameters.items():
            if name == context:
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"`{parameter}` cannot be passed by name")
            hint, default = hints.get(name, Any), parameter.default
            if type(default).__name__ == "FieldInfo":
                hint = typing.Annotated[hint, default]
                required = default.is_required()
                default = (
                    parameter.empty if required else default.get_default(call_default_factory=True)
                )
            if _uses_pydantic(hint, set()):
                from pydantic import TypeAdapter

                self._adapters[name], hint = TypeAdapter(hint), Any
            if isinstance(default, list | dict | set) and default:
                default = msgspec.field(default_factory=default.copy)
            fields.append((name, hint) if default is parameter.empty else (name, hint, default))
        return fields

    @cached_property
    def schema(self) -> dict[str, Any]:
        return _shorten(self._full_schema)

    @cached_property
    def _full_schema(self) -> dict[str, Any]:
        try:
            _, definitions = msgspec.json.schema_components([self._struct])
        except TypeError as error:
            raise self._unusable(error) from None
        schema: dict[str, Any] = definitions.pop("Arguments")
        properties = schema["properties"]
        for name, adapter in self._adapters.items():
            own = adapter.json_schema()
            definitions.update(own.pop("$defs", {}))
            properties[name] = {**own, **properties[name]}
        for name, text in _describe_parameters(self._function).items():
            if name in properties:
                properties[name].setdefault("description", text)
        # Unknown arguments are still refused; saying so would cost tokens in every tool.
        del schema["additionalProperties"]
        if definitions:
            schema["$defs"] = definitions
        return schema

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the function's keyword arguments. May change `arguments`: see `_convert`."""
        try:
            return self._build(arguments)
        except BadArguments:
            return self._build(_convert(arguments, self._full_schema))

    def _build(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            parsed = msgspec.structs.asdict(msgspec.convert(arguments, self._struct))
        except msgspec.ValidationError as error:
            message = str(error).replace("`$.", "`")
            if "unknown field" in message and " - at " not in message:
                message += f". The fields are: {', '.join(self._struct.__struct_fields__)}"
            raise BadArguments(message) from None
        for name in self._adapters.keys() & arguments.keys():
            parsed[name] = _parse_with_pydantic(self._adapters[name], name, parsed[name])
        return parsed


class SchemaArguments:
    """Arguments as a raw JSON Schema describes them."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = schema

    @cached_property
    def _validator(self) -> Any:
        import jsonschema_rs

        def refuse_to_fetch(uri: str) -> Any:
            raise ValueError(f"a schema may not refer to {uri}")

        try:
            return jsonschema_rs.validator_for(self.schema, retriever=refuse_to_fetch)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            reason = str(error).partition("\n")[0]
            raise ConfigError(f"The JSON Schema is not valid: {reason}") from None

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return arguments that fit the schema. May change `arguments`: see `_convert`."""
        if not self._validator.is_valid(arguments):
            self.check(_convert(arguments, self.schema))
        return arguments

    def check(self, value: Any) -> None:
        """Raise `BadArguments` unless a value fits the schema as it is."""
        for error in self._validator.iter_errors(value):
            place = ".".join(map(str, error.instance_path))
            raise BadArguments(error.message[:500] + (f" - at `{place}`" if place else ""))


def _convert(arguments: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Convert values that came inside strings.

    This changes `arguments` itself, since hooks and approvals read that mapping, and they must
    judge the values that the tool will get.
    """
    from remit.core.stringified import convert_strings

    if isinstance(arguments, dict):
        arguments.update(convert_strings(arguments, schema))
    return arguments


def _uses_pydantic(hint: Any, seen: set[int]) -> bool:
    if id(hint) in seen:
        return False
    seen.add(id(hint))
    kind = hint if isinstance(hint, type) else type(hint)
    if any(base.__module__.startswith(("pydantic", "annotated_types")) for base in kind.__mro__):
        return True
    inner = list(typing.get_args(hint))
    if isinstance(hint, type) and (
        typing.is_typeddict(hint) or hasattr(hint, "__dataclass_fields__")
    ):
        inner += typing.get_type_hints(hint, include_extras=True).values()
    return any(_uses_pydantic(part, seen) for part in inner)


def _parse_with_pydantic(adapter: Any, name: str, value: Any) -> Any:
    from pydantic import ValidationError

    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, (name, *first["loc"])))
        raise BadArguments(f"{first['msg']} - at `{place}`") from None


def _shorten(schema: dict[str, Any]) -> dict[str, Any]:
    """Drop what tells a model nothing: titles, empty defaults, and `null` as an option."""
    schema = {key: value for key, value in schema.items() if key != "title"}
    if schema.get("default", ...) is None and len(options := schema.get("anyOf", [])) == 2:
        others = [option for option in options if option != {"type": "null"}]
        if len(others) == 1:
            del schema["anyOf"]
            schema = {**others[0], **schema}
    if schema.get("default") is False or schema.get("default") in (None, "", [], (), {}):
        schema.pop("default", None)
    if schema.get("required") == []:
        del schema["required"]
    if "enum" in schema and all(isinstance(value, str) for value in schema["enum"]):
        schema = {"type": "string", **schema}
    for key in schema.keys() & {"properties", "$defs"}:
        schema[key] = {name: _shorten(inner) for name, inner in schema[key].items()}
    if isinstance(schema.get("items"), dict):
        schema["items"] = _shorten(schema["items"])
    return schema
