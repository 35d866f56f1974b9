"""An answer that must fit a type or a JSON Schema."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from remit.core.errors import BadArguments, ConfigError
from remit.core.signature import SchemaArguments, TypedArguments

ATTEMPTS = 3


class OutputType:
    """Any type that a tool's parameter can have, or a JSON Schema as a dict."""

    def __init__(self, kind: Any) -> None:
        self._typed: TypedArguments | None = None
        self.schema: dict[str, Any] = kind
        if not isinstance(kind, dict):

            def output(result: Any) -> None: ...

            output.__annotations__["result"] = kind
            try:
                self._typed = TypedArguments(output)
                whole = self._typed.schema
            except ConfigError:
                raise ConfigError(
                    f"{kind!r} cannot be an `output`. Use a dataclass, a TypedDict, a msgspec "
                    "struct or a Pydantic model whose fields JSON can hold, or a JSON Schema."
                ) from None
            definitions = {"$defs": whole["$defs"]} if "$defs" in whole else {}
            self.schema = whole["properties"]["result"] | definitions
            # Providers want an object at the top, and not a reference to one.
            if name := self.schema.pop("$ref", "").rpartition("/")[2]:
                self.schema |= whole["$defs"][name]
                if b'"$ref"' not in msgspec.json.encode(self.schema):
                    del self.schema["$defs"]
        self._raw = SchemaArguments(self.schema)
        # A broken schema fails now, and not after the model has done the work.
        with suppress(BadArguments):
            self._raw.check(None)

    @property
    def request(self) -> str:
        schema = msgspec.json.encode(self.schema).decode()
        return f"Give your final answer as JSON alone, fitting this schema: {schema}"

    def parse(self, text: str) -> Any:
        """Raises `BadArguments` if the answer does not fit."""
        value = _decode(text)
        if self._typed:
            return self._typed.parse({"result": value})["result"]
        self._raw.check(value)
        return value


def _decode(text: str) -> Any:
    """Models often put JSON in a code fence, after their reasoning and any code that they quote."""
    fences = re.findall(r"^```(\w*)[ \r]*\n(.*?)^```", text, re.S | re.M)
    fenced = [body for language, body in fences if language.lower() in ("", "json")]
    try:
        return msgspec.json.decode(fenced[-1] if fenced else text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BadArguments(f"it is not JSON ({error})") from None
