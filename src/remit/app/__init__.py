"""The one place where configuration, plugins and adapters are wired together."""

from remit.app.wiring import App

__all__ = ["App"]
