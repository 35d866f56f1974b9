"""Turn a `provider:name` into a model: its address, key, wire format and limits."""

import os
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from remit.core.errors import ConfigError, did_you_mean
from remit.core.protocols import Model
from remit.core.settings import Settings
from remit.models.chain import ModelChain

if TYPE_CHECKING:
    from remit.models.wire import Wire

Format = Literal["completions", "responses", "messages"]


class Provider(Struct, frozen=True):
    wire_format: Format
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    # The model that a user gets by setting only the key.
    default: str | None = None
    max_tools: int | None = None


_OPENAI = ("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",))
PROVIDERS = {
    "anthropic": Provider(
        "messages",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        default="claude-sonnet-5",
    ),
    "openai": Provider("responses", *_OPENAI, default="gpt-5.5", max_tools=128),
    "openai-chat": Provider("completions", *_OPENAI, max_tools=128),
    "openai-responses": Provider("responses", *_OPENAI, max_tools=128),
    "gemini": Provider(
        "completions",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        default="gemini-flash-latest",
        max_tools=128,
    ),
    "openrouter": Provider(
        "completions",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        ("OPENROUTER_API_KEY",),
        default="anthropic/claude-sonnet-5",
        max_tools=128,
    ),
    "ollama": Provider("completions", "http://127.0.0.1:11434/v1", "OLLAMA_HOST", ()),
}

# Input tokens by the start of a model's name. A guess that is too high costs one refused request.
_WINDOWS = {
    ("claude-sonnet-5", "claude-opus-5", "claude-fable", "gemini", "gpt-4.1"): 1_000_000,
    ("gpt-5", "gpt-6"): 272_000,
    ("claude",): 200_000,
}
_DEFAULT_WINDOW = 128_000
# Ollama drops the start of a longer prompt without a word, so assume its smallest default.
_OLLAMA_WINDOW = 4096


def default_model(settings: Settings) -> str | None:
    """Name the model to use when neither the command line nor the profile names one."""
    if chosen := os.environ.get("REMIT_MODEL") or settings.model:
        return chosen
    for name, provider in PROVIDERS.items():
        if provider.default and _key(provider):
            return f"{name}:{provider.default}"
    return None


def open_model(name: str, settings: Settings) -> Model:
    """Check a model's name and key. Nothing is sent or loaded until its first reply."""
    return ModelChain(_open_adapter(name, settings))


def _open_adapter(name: str, settings: Settings) -> Model:
    prefix, _, model = name.partition(":")
    if not prefix or not model.strip():
        raise ConfigError(
            f"'{name}' is not a model name. Write provider:name, such as "
            f"anthropic:{PROVIDERS['anthropic'].default} or ollama:qwen3."
        )
    if prefix == "local":
        from remit.models.local import LocalModel

        return LocalModel(name, settings.context_window)

    from remit.models.remote import RemoteModel

    window = settings.context_window or _guess_window(prefix, model)
    if (provider := PROVIDERS.get(prefix)) is None:
        from remit.models import anyllm

        if prefix not in (others := anyllm.providers()):
            known = [*PROVIDERS, "local"]
            more = "any-llm's" if others else "with the `providers` extra, any-llm's"
            raise ConfigError(
                f"Unknown model provider '{prefix}'.{did_you_mean(prefix, known + others)} "
                f"The providers are {', '.join(known)} and {more}."
            )
        bridge = anyllm.AnyLlmTransport(prefix, settings.base_urls.get(prefix))
        return RemoteModel(name, _wire("completions", prefix, model), bridge, window, 128)

    from remit.models.http import HttpTransport

    own_url = _own_url(prefix, provider, settings)
    key = _key(provider)
    # A server of one's own often has no key.
    if provider.key_variables and not key and own_url in (None, provider.url):
        raise ConfigError(f"{name} needs a key: set {' or '.join(provider.key_variables)}.")
    wire = _wire(
        "completions" if prefix == "openai" and own_url else provider.wire_format, prefix, model
    )
    # A query, such as Azure's `api-version`, stays at the end.
    base, mark, query = (own_url or provider.url).partition("?")
    url = wire.url(base.rstrip("/")) + mark + query
    transport = HttpTransport(url, wire.headers(key), key, " or ".join(provider.key_variables))
    return RemoteModel(name, wire, transport, window, provider.max_tools)


def _wire(wire_format: Format, provider: str, model: str) -> Wire:
    if wire_format == "messages":
        from remit.models.anthropic import Messages

        return Messages(model)
    if wire_format == "responses":
        from remit.models.responses import Responses

        return Responses(model)
    from remit.models.completions import Completions

    return Completions(model, provider)


def _key(provider: Provider) -> str:
    for variable in provider.key_variables:
        if key := os.environ.get(variable, "").strip():
            return key
    return ""


def _own_url(prefix: str, provider: Provider, settings: Settings) -> str | None:
    source, url = provider.url_variable, os.environ.get(provider.url_variable, "").strip()
    if not url:
        source, url = f"base_urls.{prefix}", settings.base_urls.get(prefix, "")
    if not url:
        return None
    try:
        url = (_ollama_url(url) if prefix == "ollama" else url).rstrip("/")
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ConfigError(f"{source} must be an http or https address, such as {provider.url}.")


def _ollama_url(host: str) -> str:
    """Read an address as Ollama's own clients do: the scheme, port and path are optional."""
    if "://" not in host:
        parts = urlsplit(f"http://{host}")
        host = f"http://{parts.netloc}{'' if parts.port else ':11434'}{parts.path}"
    return host.rstrip("/").removesuffix("/v1") + "/v1"


def _guess_window(prefix: str, model: str) -> int:
    if prefix == "ollama":
        length = os.environ.get("OLLAMA_CONTEXT_LENGTH", "")
        # To Ollama, 0 means its default.
        return (length.isdecimal() and int(length)) or _OLLAMA_WINDOW
    family = model.rpartition("/")[2]
    return next((n for start, n in _WINDOWS.items() if family.startswith(start)), _DEFAULT_WINDOW)
