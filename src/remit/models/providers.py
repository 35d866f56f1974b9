"""The providers that Remit reaches by itself: their addresses, keys and default models."""

import os
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from remit.core.errors import ConfigError
from remit.core.settings import Settings
from remit.models.credentials import has_key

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
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        default="claude-sonnet-5-6",
    ),
    "openai": Provider("responses", *_OPENAI, default="gpt-6.2-sol", max_tools=128),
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
        default="anthropic/claude-sonnet-5.6",
        max_tools=128,
    ),
    "ollama": Provider("completions", "http://127.0.0.1:11434/v1", "OLLAMA_HOST", ()),
}

# Where OpenTelemetry's name for a provider differs from Remit's or any-llm's.
_OTEL_NAMES = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "gemini": "gcp.gemini",
    "vertexai": "gcp.vertex_ai",
    "vertexaianthropic": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.inference",
    "azureanthropic": "azure.ai.inference",
    "azureopenai": "azure.ai.openai",
    "watsonx": "ibm.watsonx.ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


def otel_provider_name(provider: str) -> str:
    """Return the value of `gen_ai.provider.name` for the `provider` of a `provider:name`."""
    return _OTEL_NAMES.get(provider, provider)


def default_model(settings: Settings) -> str | None:
    """Name the model to use when neither the command line nor the profile names one."""
    if chosen := os.environ.get("REMIT_MODEL") or settings.model:
        return chosen
    for name, provider in PROVIDERS.items():
        if provider.default and has_key(provider.key_variables):
            return f"{name}:{provider.default}"
    return None


def address_of(prefix: str, settings: Settings) -> str:
    provider = PROVIDERS[prefix]
    source, url = provider.url_variable, os.environ.get(provider.url_variable, "").strip()
    if not url:
        source, url = f"base_urls.{prefix}", settings.base_urls.get(prefix, "")
    if not url:
        return provider.url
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
