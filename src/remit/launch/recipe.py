"""A recipe: the data that says how to start one agent with Remit's tools in place of its own."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec
import rtoml
from msgspec import Meta, Struct

from remit.core.errors import ConfigError, describe_error, did_you_mean

BUILT_IN_FOLDER = Path(__file__).parent / "recipes"
PLACEHOLDERS = ("url", "token", "home", "workspace", "prompt_file")
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")

type ProviderName = Literal["anthropic", "openai", "gemini"]
type Table = dict[str, Any]


class Setup(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the agent is started with."""

    args: tuple[str, ...] = ()
    # A table becomes JSON.
    env: dict[str, str | Table] = {}
    # By path in the agent's home, what to merge into a JSON or TOML file.
    files: dict[str, Table] = {}


class Login(Setup, frozen=True, kw_only=True):
    """A subscription, for a user who has no key."""

    provider: ProviderName
    # The same path in the user's home and in the agent's.
    file: str
    # Text that tells a subscription's file from one that only holds a key.
    holds: str = ""
    # A variable that may hold the login instead.
    variable: str = ""
    # Where the provider serves subscribers, if not at its usual address.
    url: str = ""


class Recipe(Setup, frozen=True, kw_only=True):
    command: Annotated[str, Meta(min_length=1)]
    providers: Annotated[dict[ProviderName, Setup], Meta(min_length=1)]
    package: str = ""
    # The releases that were tried: `2.1` stands for every 2.1.x.
    versions: tuple[str, ...] = ()
    # Markdown files of the workspace that the agent loads by itself.
    instructions: tuple[str, ...] = ()
    # Files of a project with which the agent does not start if it sees them and cannot read them.
    project_settings: tuple[str, ...] = ()
    # False for an agent that goes on without its tools if the gateway is slow to start.
    waits_for_tools: bool = True
    pass_env: tuple[str, ...] = ()
    # Arguments that go after one of the agent's subcommands.
    subcommands: dict[str, tuple[str, ...]] = {}
    # For some of `files`, the arguments that make the agent print what to merge into.
    generated: dict[str, tuple[str, ...]] = {}
    login: Login | None = None

    @property
    def setups(self) -> list[Setup]:
        return [self, *self.providers.values(), *filter(None, [self.login])]

    def uses(self, placeholder: str) -> bool:
        return placeholder in _placeholders(self)

    def arguments(self, given: Iterable[str]) -> list[str]:
        """Return the user's arguments, with what a subcommand among them needs."""
        words = list(given)
        for place, word in enumerate(words):
            if word in self.subcommands:
                added = (each for each in self.subcommands[word] if each not in words)
                return [*words[: place + 1], *added, *words[place + 1 :]]
        return words


def find_recipe(agent: str, config: Path) -> Path:
    """A name is the user's own recipe or a built-in one. A project's must be named by its path."""
    if agent.endswith(".toml") or "/" in agent:
        return Path(agent).absolute()
    folders = (BUILT_IN_FOLDER, config / "recipes")
    known = {path.stem: path for folder in folders for path in sorted(folder.glob("*.toml"))}
    if agent not in known:
        hint = did_you_mean(agent, known)
        raise ConfigError(
            f"There is no agent '{agent}'.{hint} Name one of {', '.join(known)}, or a recipe file."
        )
    return known[agent]


def read_recipe(path: Path) -> Recipe:
    try:
        recipe = msgspec.convert(rtoml.loads(path.read_text(), none_value="null"), Recipe)
    except OSError as error:
        raise ConfigError(f"Cannot read the recipe: {describe_error(error)}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise ConfigError(f"{path} is not a valid recipe: {error}") from None
    for problem in _problems(recipe):
        raise ConfigError(f"{path} is not a valid recipe: {problem}")
    return recipe


def _problems(recipe: Recipe) -> Iterable[str]:
    for name in _placeholders(recipe) - set(PLACEHOLDERS):
        yield f"there is no placeholder '{name}'.{did_you_mean(name, PLACEHOLDERS)}"
    files = [name for setup in recipe.setups for name in setup.files]
    if "token" in _placeholders([(setup.args, setup.files) for setup in recipe.setups]):
        yield "{{token}} belongs in `env`: other programs can read arguments, and files last."
    for name in (*files, *recipe.instructions, *([recipe.login.file] if recipe.login else [])):
        if not (parts := PurePosixPath(name).parts) or parts[0] == "/" or ".." in parts:
            yield f"'{name}' must be a relative path with no `..`."
    for name in files:
        if not name.endswith((".json", ".toml")):
            yield f"'{name}' must end in .json or .toml."
    if recipe.login and recipe.login.provider not in recipe.providers:
        yield "the provider of `login` must be among `providers`."


def _placeholders(value: object) -> set[str]:
    return set(_PLACEHOLDER.findall(msgspec.json.encode(value).decode()))


def fill(value: Any, values: Mapping[str, str]) -> Any:
    """Replace the placeholders in every string and key."""
    if isinstance(value, str):
        return _PLACEHOLDER.sub(lambda found: values[found[1]], value)
    if isinstance(value, dict):
        return {fill(key, values): fill(inner, values) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [fill(inner, values) for inner in value]
    return value


def merge(target: Any, patch: Any) -> Any:
    """A JSON merge patch (RFC 7396), in which `{"*": patch}` applies to each item of a list."""
    if not isinstance(patch, dict):
        return patch
    if isinstance(target, list) and list(patch) == ["*"]:
        return [merge(item, patch["*"]) for item in target]
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value)
    return merged
