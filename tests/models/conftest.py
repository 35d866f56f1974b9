import os
from contextlib import ExitStack

import pytest

from remit.core.model_settings import ModelSettings
from remit.core.settings import Folders, Settings
from remit.models import open_model, remote
from remit.models.providers import PROVIDERS
from tests.model_server import ModelServer
from tests.models.support import FORMATS, KEY


@pytest.fixture(autouse=True)
def no_provider(monkeypatch):
    for provider in PROVIDERS.values():
        for variable in (provider.url_variable, *provider.key_variables):
            monkeypatch.delenv(variable, raising=False)
    for variable in list(os.environ):
        if variable.startswith(
            ("REMIT_MODEL", "OLLAMA_", "ANTHROPIC_")
        ) or variable.lower().endswith("_proxy"):
            monkeypatch.delenv(variable)
    monkeypatch.setattr(remote, "FIRST_WAIT", 0.001)


@pytest.fixture
def settings(tmp_path):
    return Settings(folders=Folders(tmp_path, tmp_path, tmp_path))


@pytest.fixture(params=FORMATS)
def provider(request):
    return request.param


@pytest.fixture
def serve(monkeypatch, settings):
    """Start a scripted server, and return it with a model of the provider that talks to it."""
    with ExitStack() as stack:

        def start(provider, steps, model="scripted", *, streaming=True, **chosen):
            server = stack.enter_context(ModelServer(steps, streaming=streaming))
            preset = PROVIDERS[provider]
            monkeypatch.setenv(preset.url_variable, server.url)
            for variable in preset.key_variables[:1]:
                monkeypatch.setenv(variable, KEY)
            return server, open_model(f"{provider}:{model}", settings, ModelSettings(**chosen))

        yield start
