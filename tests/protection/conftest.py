from tests.sandbox.conftest import backend, configure, shell, working

__all__ = ["backend", "configure", "shell", "working"]
