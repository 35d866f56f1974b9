"""A `Tool` is a typed function plus what the gate must know about it."""

import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Literal, Protocol, overload

import msgspec
from msgspec import Struct

from remit.core.errors import ConfigError, did_you_mean
from remit.core.events import Refused
from remit.core.messages import Content, Image, Text, text_of
from remit.core.signature import SchemaArguments, TypedArguments, context_parameter, describe
from remit.core.truncate import DEFAULT_HINT

ALL_EFFECTS = frozenset({"read", "write", "network", "exec"})
MAX_WIRE_NAME = 48
# In the id of an MCP server's feature other than a tool, such as `mcp::docs::relay::sampling`.
# Only a pattern that holds these characters grants one, and no model is offered it.
RELAY = "::relay::"
Limit = Literal["paths", "paths.read", "paths.write", "hosts", "commands"]
type Function = Callable[..., Any]


class ToolSpec(Struct, frozen=True):
    """What a model sees of a tool."""

    name: str
    description: str
    parameters: dict[str, Any]


class ToolResult:
    """`content` is for the model; `details` is for the host and never reaches the model."""

    __slots__ = ("content", "details", "is_error", "refusal", "tool")

    def __init__(
        self,
        content: str | Content | Sequence[str | Content] = (),
        details: Any = None,
        is_error: bool = False,
    ) -> None:
        parts = [content] if isinstance(content, str | Text | Image) else content
        self.content: tuple[Content, ...] = tuple(map(_as_part, parts))
        self.details = details
        self.is_error = is_error
        # The gate fills these in: the id of the tool, and the refusal if there was one.
        self.tool = ""
        self.refusal: Refused | None = None

    @property
    def text(self) -> str:
        return text_of(self.content)

    def __repr__(self) -> str:
        return f"ToolResult({self.text!r}, details={self.details!r}, is_error={self.is_error})"

    @classmethod
    def of(cls, value: Any) -> ToolResult:
        """Wrap whatever a tool returned. Data goes to the model as JSON and stays in `details`."""
        if isinstance(value, ToolResult):
            return value
        if value is None:
            return cls("Done.")
        if isinstance(value, str | Text | Image):
            return cls(value)
        if isinstance(value, list | tuple) and any(isinstance(v, Text | Image) for v in value):
            return cls(value)
        return cls(to_json(value).decode(), value)


def _as_part(part: Any) -> Content:
    if isinstance(part, Image):
        return part
    text = part if isinstance(part, str) else part.text
    # File names can hold lone surrogates, which no JSON encoder takes.
    return Text(text if text.isascii() else text.encode(errors="replace").decode())


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def to_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        # A file name that is not UTF-8, somewhere in a tool's details.
        import json

        plain = msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)
        return json.dumps(plain, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


class Needs(Struct, frozen=True, kw_only=True):
    """What one call would touch. The gate judges this before the tool runs."""

    # Effects beyond the tool's own, such as `write` for a POST. Any `writes` imply `write`.
    effects: frozenset[str] = frozenset()
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    urls: Sequence[str] = ()
    # A shell command line, judged by the profile's `commands`.
    command: str | None = None

    def __post_init__(self) -> None:
        # One string is a sequence too, and would be judged letter by letter.
        for field in ("reads", "writes", "urls"):
            if isinstance(value := getattr(self, field), str):
                msgspec.structs.force_setattr(self, field, (value,))


def path_arguments(
    reads: Iterable[str] = (), writes: Iterable[str] = ()
) -> Callable[[dict[str, Any]], Needs]:
    """Make a `needs` function from the names of the arguments that hold paths."""
    reads, writes = tuple(reads), tuple(writes)
    return lambda arguments: Needs(
        reads=[arguments[name] for name in reads if arguments.get(name)],
        writes=[arguments[name] for name in writes if arguments.get(name)],
    )


def needs_extra(extra: str, *modules: str) -> Callable[[Any], str | None]:
    """Make a `missing` function for a tool whose libraries come with an extra."""
    hint = f'needs the `{extra}` extra: pip install ".[{extra}]" in a checkout of Remit'
    return lambda settings: None if all(map(find_spec, modules)) else hint


def wire_name(tool_id: str) -> str:
    """Derive the name that models see from the id alone, so no other tool can change it."""
    plain = re.sub(r"^(tool|mcp)::", "", tool_id).replace("::", "_")
    if re.fullmatch(rf"[a-zA-Z0-9_-]{{1,{MAX_WIRE_NAME}}}", plain):
        return plain
    return hashed_wire_name(tool_id, plain)


def hashed_wire_name(tool_id: str, plain: str) -> str:
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", plain)
    return f"{legal[: MAX_WIRE_NAME - 9]}_{zlib.crc32(tool_id.encode()):08x}"


class Tool[**P = ..., R = Any]:
    """A function that a model may call. Make one with `@tool`.

    Args:
        name: `lookup` gives the id `tool::lookup`; `crm::lookup` stays as it is.
        effects: Any of `read`, `write`, `network`, `exec`. Undeclared means all four.
        parameters: A raw JSON Schema, in place of the type hints.
        timeout: Seconds. `None` is for tools that wait on a person or keep their own clock.
        approval: Ask the user before every call.
        needs: From the parsed arguments to the paths, addresses or command of a call.
        preview: From the parsed arguments and the `CallContext` to the text that an approval shows.
        missing: From the `Settings` to what must be installed first, or to `None` if nothing.
        shows: From the session to paths outside the workspace that its commands may read.
        escapes: Limits that cannot bind this tool. A profile with one of them loses the tool.
        serial: Never run beside another call, even though the tool changes nothing.
        more: How the model gets the rest of a truncated result.
    """

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        effects: Iterable[str] | None = None,
        parameters: dict[str, Any] | None = None,
        timeout: float | None = 120,
        approval: bool = False,
        needs: Callable[[dict[str, Any]], Needs] | None = None,
        preview: Callable[[dict[str, Any], Any], str] | None = None,
        missing: Callable[[Any], str | None] | None = None,
        shows: Callable[[Any], Iterable[str]] | None = None,
        escapes: Iterable[Limit] = (),
        serial: bool = False,
        more: str = DEFAULT_HINT,
    ) -> None:
        name = name or function.__name__
        self.id = name if "::" in name else f"tool::{name}"
        self.name = wire_name(self.id)
        self.function = function
        self.effects = _parse_effects(effects, self.id)
        self.timeout = timeout
        self.approval = approval
        self.needs = needs
        self.preview = preview
        self.missing = missing
        self.shows = shows
        self.escapes = frozenset(escapes)
        self.serial = serial or bool(self.effects & {"write", "exec"})
        self.more = more
        self.validator: Function | None = None
        self._description = description
        self._parameters = parameters

    def validate[F: Function](self, function: F) -> F:
        """Decorate a check that runs just before the tool, with the arguments that it names."""
        self.validator = function
        return function

    @property
    def uses_sandbox(self) -> bool:
        """A tool with every effect has declared nothing, so it is not known to start programs."""
        return "exec" in self.effects and self.effects != ALL_EFFECTS

    @cached_property
    def description(self) -> str:
        return describe(self.function) if self._description is None else self._description

    @cached_property
    def arguments(self) -> TypedArguments | SchemaArguments:
        if self._parameters is None:
            return TypedArguments(self.function)
        return SchemaArguments(self._parameters)

    @property
    def parameters(self) -> dict[str, Any]:
        return self.arguments.schema

    @cached_property
    def context_parameter(self) -> str | None:
        return context_parameter(self.function)

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the plain function, as in a unit test."""
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.id}>"


def _parse_effects(effects: Iterable[str] | None, tool_id: str) -> frozenset[str]:
    if effects is None:
        return ALL_EFFECTS
    declared = frozenset([effects] if isinstance(effects, str) else effects)
    for unknown in declared - ALL_EFFECTS:
        raise ConfigError(
            f"{tool_id} has the unknown effect '{unknown}'; the effects are "
            f"{', '.join(sorted(ALL_EFFECTS))}.{did_you_mean(unknown, ALL_EFFECTS)}"
        )
    return declared


class _Decorator(Protocol):
    def __call__[**P, R](self, function: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def tool[**P, R](function: Callable[P, R], /, **options: Any) -> Tool[P, R]: ...
@overload
def tool(**options: Any) -> _Decorator: ...
def tool(function: Function | None = None, /, **options: Any) -> Any:
    """Make a `Tool` from a sync or async function. The options are `Tool`'s."""
    if function is None:
        return lambda decorated: Tool(decorated, **options)
    return Tool(function, **options)
