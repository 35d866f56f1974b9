"""Remit's own files: Markdown with front matter, TOML, and YAML agent files."""

from typing import Any

from remit.core.errors import ConfigError
from remit.profiles.document import Document
from remit.profiles.fields import Origin
from remit.profiles.profile import Profile
from remit.profiles.settings_files import SettingsFiles


def read(document: Document, settings: SettingsFiles) -> Profile:
    values, origin = dict(document.values), document.origin
    is_yaml = document.suffix in (".yaml", ".yml")
    if is_yaml:
        _rename(values, origin, "profile", "extends")
        _rename(values, origin, "instructions", "system_prompt")
    elif document.body.strip():
        values["body"] = document.body
        _rename(values, origin, "body", "system_prompt")
    profile = Profile.from_file_fields(values, origin, document.warnings)
    if not profile.description and not is_yaml:
        raise ConfigError(f"{origin.where('name')}: missing the field `description`")
    return profile


def _rename(values: dict[str, Any], origin: Origin, old: str, new: str) -> None:
    if old not in values:
        return
    if new in values:
        raise ConfigError(f"{origin.where(new)}: the {old} and `{new}` are the same; keep one.")
    values[new] = values.pop(old)
    for key, line in list(origin.lines.items()):
        if key.partition("/")[0] == old:
            origin.lines[new + key.removeprefix(old)] = line
