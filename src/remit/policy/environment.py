"""The variables that no agent's program may hold."""

from collections.abc import Iterable

from remit.core.errors import ConfigError
from remit.core.patterns import matches

# No setting lets these through, in or out of the sandbox.
PROVIDER_KEYS = (
    *("*_API_KEY", "*_APIKEY", "ANTHROPIC_*_TOKEN", "CLAUDE_*_TOKEN", "OPENAI_*_KEY"),
    *("AZURE_OPENAI_*", "AWS_BEARER_TOKEN_BEDROCK", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"),
    *("REMIT_*TOKEN*", "REMIT_*KEY*", "REMIT_DATABASE*", "ANY_LLM_KEY"),
    "ANTHROPIC_CUSTOM_HEADERS",
)


def is_provider_key(name: str) -> bool:
    return matches(name.upper(), PROVIDER_KEYS)


def check_pass_env(names: Iterable[str], source: str) -> None:
    for name in filter(is_provider_key, names):
        raise ConfigError(
            f"{source}: `pass_env` cannot give commands {name}, which has the form of a provider's "
            "key. A profile's `secrets` lets them use a key without seeing it."
        )
