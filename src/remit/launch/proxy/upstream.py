"""The providers that a launched agent may reach: their model routes, addresses and keys."""

import os
import re
from pathlib import Path

from msgspec import Struct

from remit.core.errors import ConfigError
from remit.core.folders import read_small
from remit.core.settings import Settings
from remit.launch.recipe import Login, Recipe
from remit.models.credentials import has_key, read_credentials
from remit.models.providers import PROVIDERS, address_of

# Below each provider's address. A route with the group `free` only counts tokens.
_ROUTES = {
    "anthropic": r"/v1/messages(?P<free>/count_tokens)?",
    "openai": r"/(responses|responses/compact|chat/completions|(?P<free>responses/input_tokens))",
    "gemini": (
        r"/v1(beta)?/models/(?P<model>[\w.-]+):"
        r"(generateContent|streamGenerateContent|(?P<free>countTokens))"
    ),
}


class Upstream(Struct, frozen=True):
    provider: str
    url: str
    # The headers that carry the key. With `None` the agent's own login is passed on.
    headers: dict[str, str] | None = None
    secrets: list[str] = []

    def route(self, path: str) -> re.Match[str] | None:
        return re.fullmatch(_ROUTES[self.provider], path, re.ASCII)


def find_upstreams(recipe: Recipe, settings: Settings) -> dict[str, Upstream]:
    """Prefer keys, then a subscription, then a server of the user's own that needs no key."""
    names: list[str] = list(recipe.providers)
    keyed = [name for name in names if has_key(PROVIDERS[name].key_variables)]
    moved = [name for name in names if address_of(name, settings) != PROVIDERS[name].url]
    if not keyed and (login := recipe.login) and _is_signed_in(login):
        name = login.provider
        url = login.url if login.url and name not in moved else _address(name, settings)
        return {name: Upstream(name, url)}
    if not (keyed or moved):
        variables = " or ".join(PROVIDERS[name].key_variables[0] for name in names)
        other = f", or run `{recipe.command}` by itself and sign in" if recipe.login else ""
        raise ConfigError(f"{recipe.command} needs a model. Set {variables}{other}.")
    return {name: _with_key(name, settings) for name in keyed or moved}


def login_file(login: Login) -> str:
    return os.path.realpath(Path.home() / login.file)


def _is_signed_in(login: Login) -> bool:
    text = read_small(login_file(login))
    return bool(text and login.holds in text) or has_key([login.variable])


def _address(provider: str, settings: Settings) -> str:
    url = address_of(provider, settings)
    # Remit itself speaks Chat Completions to Gemini, below the address that the agents use.
    return url.removesuffix("/openai").removesuffix("/v1beta") if provider == "gemini" else url


def _with_key(provider: str, settings: Settings) -> Upstream:
    found = read_credentials(provider, PROVIDERS[provider].key_variables)
    headers = found.headers
    if provider == "gemini" and found.secrets:
        headers = {"x-goog-api-key": found.secrets[0]}
    return Upstream(provider, _address(provider, settings), headers, found.secrets)
