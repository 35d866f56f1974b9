"""`remit profile new` and `schema`: help with writing a profile."""

import os
from pathlib import Path

import click
import msgspec

from remit.app import App
from remit.cli.options import complete_profile
from remit.cli.output import safe, warn
from remit.core.errors import ConfigError
from remit.profiles.library import is_path
from remit.profiles.profile import Profile, file_stem
from remit.profiles.schema import profile_schema
from remit.profiles.writing import check_name, starter, to_markdown, written_fields
from remit.tools.catalogue import FAMILY_OF


@click.command()
@click.argument("name")
@click.option(
    "--from",
    "model",
    metavar="PROFILE",
    shell_complete=complete_profile,
    help="A profile to extend, or a file to convert.",
)
@click.option("--user", is_flag=True, help="Put it among your own profiles, not the project's.")
def new(name: str, model: str | None, user: bool) -> None:
    """Write a commented starter, or convert another product's agent file."""
    check_name(name)
    app = App()
    scope = "user" if user else "project"
    place = next(place for place in app.library.places if place.scope == scope)
    for taken in place.profiles_among(place.listing()):
        if file_stem(taken) == name:
            raise ConfigError(f"{taken} already exists.")
    text = starter(name, None) if model is None else _made_from(app, name, model, user)
    place.folder.mkdir(parents=True, exist_ok=True)
    with open(path := place.folder / f"{name}.md", "x", encoding="utf-8") as file:
        file.write(text)
    click.echo(safe(str(path) if user else os.path.relpath(path)))
    if name in {file_stem(str(p)) for _, p in app.library.files() if p != path} and not user:
        warn(["It has another profile's name, which it replaces once you run `remit trust`."])


def _made_from(app: App, name: str, model: str, user: bool) -> str:
    found = app.library.find(model)
    if not isinstance(found, Profile):
        raise ConfigError(f"'{model}' is made anew for each request, so it cannot be extended.")
    if found.origin.dialect == "remit" and not is_path(model):
        return starter(name, model)
    if user and not found.origin.trusted:
        raise ConfigError(
            f"Your own profiles are trusted. Read {found.source}, then name its path."
        )
    warn(found.warnings)
    file = Path(found.source).name
    notes = [
        f"Converted from {file}.",
        *(each.replace(found.source, file) for each in found.warnings),
    ]
    return to_markdown(written_fields(found) | {"name": name}, notes)


@click.command()
def schema() -> None:
    """Print the JSON Schema of profile files, for editors."""
    click.echo(msgspec.json.format(msgspec.json.encode(profile_schema(list(FAMILY_OF)))))
