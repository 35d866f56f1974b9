"""Keep the chosen keys of a settings file, in its own format, and take the logins out of them."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from remit.core.patterns import matches
from remit.home.logins import without_login

type Keys = Sequence[str]


def ini(text: str, keys: Keys) -> str:
    """`key = value` lines, with or without sections. A value may go on in indented lines."""
    lines, keeping = [], False
    for line in text.splitlines():
        if re.match(r"\s*\[[^]]*]\s*$", line):
            lines.append(line)
        elif keeping and re.fullmatch(r"\s+([\w+]+://\S+|[\w./-][^\s=]*)\s*", line):
            lines.append(without_login(line))
        elif setting := re.match(r"""\s*["']?([^\s=#;"']+?)["']?(?:\s*=|:\s|:$|\s+["'])""", line):
            keeping = matches(setting[1].lower().replace("_", "-"), keys)
            if keeping:
                lines.append(without_login(line))
    return "".join(f"{line}\n" for line in lines)


def toml(text: str, keys: Keys) -> str:
    import tomllib

    table = _kept(tomllib.loads(text), keys) or {}
    return "".join(f"{_inline(key)} = {_inline(value)}\n" for key, value in table.items())


def yaml(text: str, keys: Keys) -> str:
    import yaml

    try:
        return str(yaml.safe_dump(_kept(yaml.safe_load(text), keys) or {}))
    except yaml.YAMLError as error:
        raise ValueError from error


def xml(text: str, keys: Keys) -> str:
    from xml.etree import ElementTree

    def prune(element: ElementTree.Element, path: str) -> None:
        element.tag = element.tag.rpartition("}")[2]
        element.text = without_login(element.text or "")
        element.attrib = {k: without_login(v) for k, v in element.attrib.items() if "}" not in k}
        for child in list(element):
            inner = f"{path}{child.tag.rpartition('}')[2].lower()}"
            prune(child, f"{inner}.")
            if not (len(child) or matches(inner, keys)):
                element.remove(child)

    try:
        prune(root := ElementTree.fromstring(text), "")
    except ElementTree.ParseError as error:
        raise ValueError from error
    return ElementTree.tostring(root, encoding="unicode")


def _kept(value: Any, keys: Keys, path: str = "") -> Any:
    """Return `None` if nothing is kept. An item of a list has the list's own path."""
    if isinstance(value, dict):
        inner = {k: _kept(v, keys, f"{path}.{k}".lstrip(".").lower()) for k, v in value.items()}
        return {key: each for key, each in inner.items() if each is not None} or None
    if isinstance(value, list):
        return [each for item in value if (each := _kept(item, keys, path)) is not None] or None
    if not matches(path, keys) or path.endswith((".token", ".password", ".username")):
        return None
    return without_login(value) if isinstance(value, str) else value


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(k)} = {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return msgspec.json.encode(value).decode()
