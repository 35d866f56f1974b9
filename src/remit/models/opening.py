"""Turn a `provider:name` into a model. Each adapter is imported when it is first used."""

from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from remit.core.errors import ConfigError, did_you_mean
from remit.core.model_settings import ModelSettings
from remit.core.protocols import Model
from remit.core.settings import Settings
from remit.models import limits
from remit.models.chain import ModelChain
from remit.models.credentials import has_key, read_credentials
from remit.models.providers import PROVIDERS, Format, address_of

if TYPE_CHECKING:
    from remit.models.http import HttpTransport
    from remit.models.prices import ModelInfo
    from remit.models.wire import Wire

# OpenAI's own hosts, regional ones included, and Azure's.
_RESPONSES_HOSTS = (".api.openai.com", ".openai.azure.com")


def open_model(
    name: str, settings: Settings, model_settings: ModelSettings | None = None
) -> ModelChain:
    """Check the name and key of a model and its fallbacks. No request is sent yet."""
    chosen = model_settings or ModelSettings()
    chosen = replace(
        chosen, max_output_tokens=chosen.max_output_tokens or limits.max_output() or None
    )
    names = dict.fromkeys((name, *chosen.fallback))
    return ModelChain([_open_one(each, settings, chosen) for each in names])


def _open_one(name: str, settings: Settings, chosen: ModelSettings) -> Model:
    provider, _, model = name.partition(":")
    if not provider or not model.strip():
        raise ConfigError(
            f"'{name}' is not a model name. Write provider:name, such as "
            f"anthropic:{PROVIDERS['anthropic'].default} or ollama:qwen3."
        )
    if provider == "local":
        from remit.models.local import LocalModel

        local = LocalModel(name, settings.context_window)
        local.max_output = chosen.max_output_tokens or local.max_output
        return local
    if provider in PROVIDERS:
        return _open_preset(provider, model, settings, chosen)
    return _open_any_llm(provider, model, settings, chosen)


def _open_preset(provider: str, model: str, settings: Settings, chosen: ModelSettings) -> Model:
    from remit.models.http import HttpTransport
    from remit.models.remote import RemoteModel

    name, preset = f"{provider}:{model}", PROVIDERS[provider]
    address = address_of(provider, settings)
    # A server of one's own often has no key.
    if preset.key_variables and not has_key(preset.key_variables) and address == preset.url:
        raise ConfigError(f"{name} needs a key: set {' or '.join(preset.key_variables)}.")
    credentials = read_credentials(provider, preset.key_variables)

    def connect(wire: Wire) -> tuple[Wire, HttpTransport]:
        # A query, such as Azure's `api-version`, stays at the end.
        base, mark, query = address.partition("?")
        return wire, HttpTransport(wire.url(base.rstrip("/")) + mark + query, credentials)

    if provider == "ollama":
        from remit.models.ollama import OllamaModel

        wire = _wire("completions", provider, model, chosen)
        return OllamaModel(name, *connect(wire), settings.context_window)

    info = _info(provider.partition("-")[0], model, settings)
    # Most servers that stand in for OpenAI speak only Chat Completions.
    stands_in = provider == "openai" and not _serves_responses(address)
    wire_format = "completions" if stands_in else preset.wire_format
    wire = _wire(wire_format, provider, model, chosen, info.context_window)
    remote = RemoteModel(name, *connect(wire), info, preset.max_tools)
    if stands_in:
        remote.open_responses = lambda: connect(_wire("responses", provider, model, chosen))
    return remote


def _serves_responses(address: str) -> bool:
    parts = urlsplit(address)
    # Azure's older addresses, which name a deployment, have no Responses API.
    return f".{parts.hostname}".endswith(_RESPONSES_HOSTS) and "/deployments/" not in parts.path


def _open_any_llm(provider: str, model: str, settings: Settings, chosen: ModelSettings) -> Model:
    from remit.models import anyllm
    from remit.models.remote import RemoteModel

    if provider not in (others := anyllm.providers()):
        known = [*PROVIDERS, "local"]
        more = "any-llm's" if others else "with the `providers` extra, any-llm's"
        raise ConfigError(
            f"Unknown model provider '{provider}'.{did_you_mean(provider, known + others)} "
            f"The providers are {', '.join(known)} and {more}."
        )
    # any-llm passes Claude's own format on whole. From Chat Completions it drops the cache markers.
    messages = provider.endswith("anthropic") or (provider == "bedrock" and "claude" in model)
    transport = anyllm.AnyLlmTransport(
        provider, settings.base_urls.get(provider), messages=messages
    )
    info = _info(provider, model, settings)
    wire_format: Format = "messages" if messages else "completions"
    wire = _wire(wire_format, provider, model, chosen, info.context_window)
    return RemoteModel(f"{provider}:{model}", wire, transport, info, None if messages else 128)


def _info(provider: str, model: str, settings: Settings) -> ModelInfo:
    from remit.models.prices import look_up

    info = look_up(provider, model, settings.folders.cache)
    return replace(info, context_window=settings.context_window or info.context_window)


def _wire(
    wire_format: Format, provider: str, model: str, chosen: ModelSettings, window: int = 0
) -> Wire:
    if wire_format == "messages":
        from remit.models.formats.messages import Messages, default_max_output

        wire = Messages(provider, model, chosen)
        wire.max_output = wire.max_output or default_max_output(window)
        return wire
    if wire_format == "responses":
        from remit.models.formats.responses import Responses

        return Responses(provider, model, chosen)
    from remit.models.formats.completions import Completions

    return Completions(provider, model, chosen)
