"""The numbers that a user can set for model requests, from the environment."""

import os

from remit.core.errors import ConfigError


def _number(variable: str, default: float, least: float) -> float:
    text = os.environ.get(variable, "").strip()
    try:
        if least <= (value := float(text or default)) <= 10_000_000:
            return value
    except ValueError:
        pass
    raise ConfigError(f"{variable} must be a number from {least:g} to 10000000, not '{text}'.")


def timeout() -> float:
    """Seconds of silence to bear. A reasoning model can think for minutes before it speaks."""
    return _number("REMIT_MODEL_TIMEOUT", 600, 0.01)


def total_timeout() -> float:
    """Seconds for one whole reply. The longest, of 128,000 tokens, can take most of an hour."""
    return _number("REMIT_MODEL_TOTAL_TIMEOUT", 3600, 0.01)


def retries() -> int:
    return int(_number("REMIT_MODEL_RETRIES", 3, 0))


def max_output(default: int = 0) -> int:
    name = "REMIT_MAX_OUTPUT_TOKENS"
    return int(_number(name, default, 1)) if os.environ.get(name, "").strip() else default
