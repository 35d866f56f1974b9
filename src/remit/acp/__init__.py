"""Serve a profile to an editor, over the Agent Client Protocol."""

from importlib.util import find_spec

from remit.core.errors import ConfigError

if not find_spec("acp"):
    raise ConfigError('Editors need the `acp` extra: pip install ".[acp]" in a checkout of Remit')
