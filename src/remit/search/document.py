"""The text of a tool that ranking reads."""

import re
from typing import Any, NamedTuple

from remit.search.words import spaced

# Past this a description is a manual, and says little more about what the tool is for.
_FIELD_CHARACTERS = 8000
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


class Document(NamedTuple):
    name: str
    description: str
    parameters: str

    @classmethod
    def of(cls, name: str, description: str, schema: Any) -> Document:
        properties = schema.get("properties") if isinstance(schema, dict) else None
        described = properties.items() if isinstance(properties, dict) else ()
        parameters = " ".join(_parameter(str(key), value) for key, value in described)
        return cls(*(text[:_FIELD_CHARACTERS] for text in (name, description, parameters)))

    def views(self) -> list[str]:
        """Return texts to embed and average, so that details cannot drown the name and purpose."""
        name = spaced(self.name)
        # The model reads English. Names nearly always are, whatever the description is in.
        foreign = sum(map(str.isalpha, _NOT_ASCII.findall(self.description)))
        if foreign > len(self.description) / 5:
            return [name]
        purpose = f"{name}: {self.description}"
        return [name, purpose, f"{purpose} {self.parameters}"]


def _parameter(name: str, schema: Any) -> str:
    if not isinstance(schema, dict):
        return spaced(name)
    options = schema.get("enum")
    listed = " ".join(map(str, options)) if isinstance(options, list) else ""
    return f"{spaced(name)} {schema.get('description', '')} {listed}"
