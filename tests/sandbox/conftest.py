import pytest

from remit.core.folders import default_folders
from remit.core.settings import SandboxSettings, Settings
from remit.sandbox.choose import survey
from tests.support import require, require_backend, write


@pytest.fixture
def working(home):
    """Return a back end by name, or skip."""

    def find(name):
        backend = require_backend(name)
        # This records the pass in the test's home, so a `remit` process need not repeat the probes.
        settings = Settings(folders=default_folders(), sandbox=SandboxSettings(backend=name))
        list(survey(str(home), settings))
        return backend

    return find


@pytest.fixture
def configure(home):
    """Set values in the `sandbox` table of the user's config."""
    values = {}

    def set_values(**more):
        values.update(more)
        lines = (f"{key} = {value!r}".replace("True", "true") for key, value in values.items())
        write(home / ".config/remit/config.toml", "[sandbox]\n" + "\n".join(lines))

    return set_values


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, working, configure):
    configure(backend=request.param)
    return working(request.param)


@pytest.fixture
def bubblewrap(working, configure):
    configure(backend="bubblewrap")
    return working("bubblewrap")


@pytest.fixture
def overlay(bubblewrap):
    require(bubblewrap.overlay, "needs bubblewrap 0.11 or later, and overlays")


@pytest.fixture
def any_backend(configure):
    """For the tools' own behaviour, which must not depend on there being a sandbox."""
    configure(in_container=True)


@pytest.fixture
def shell(gate):
    """Open a session, and return a function that runs a command in its shell."""

    async def open_shell(profile=None, **fields):
        if profile is None:
            fields.setdefault("tools", ["shell", "ipython"])
        opened = await gate(profile, **fields)

        async def run(command, **options):
            return await opened.invoke("shell_exec", {"command": command, **options})

        run.gate = opened
        return run

    return open_shell
