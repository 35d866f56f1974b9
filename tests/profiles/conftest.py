import io
import os
import subprocess
import sys
from unittest import mock

import pytest

from remit.cli import main


@pytest.fixture
def cli(workspace, capfd):
    """The `remit` command in this process, which spares each call its imports and the tokenizer.

    Some commands start an event loop, so an async test cannot run them.
    """

    def run(*arguments, env=None):
        argv = ["remit", *map(str, arguments)]
        capfd.readouterr()
        with (
            mock.patch.multiple(sys, argv=argv, stdin=io.StringIO()),
            mock.patch.dict(os.environ, env or {}),
            mock.patch.object(main, "gc"),
            pytest.raises(SystemExit) as ended,
        ):
            main.main()
        return subprocess.CompletedProcess(argv, ended.value.code, *capfd.readouterr())

    return run
