"""Ollama cuts a long prompt without an error, so Remit asks it for the window that it uses."""

import os
import re
from typing import Any

from remit.models.http import HttpTransport
from remit.models.prices import FREE, ModelInfo
from remit.models.remote import RemoteModel
from remit.models.wire import Wire

_SMALLEST_DEFAULT_WINDOW = 4096


class OllamaModel(RemoteModel):
    def __init__(self, name: str, wire: Wire, http: HttpTransport, window: int | None) -> None:
        length = os.environ.get("OLLAMA_CONTEXT_LENGTH", "")
        # To Ollama, 0 means its default.
        assumed = (length.isdecimal() and int(length)) or _SMALLEST_DEFAULT_WINDOW
        super().__init__(name, wire, http, ModelInfo(window or assumed, FREE), None)
        self._http = http
        self._window_is_settled = window is not None

    async def prepare(self) -> None:
        if self._window_is_settled or await self._ask("ps") is None:
            return
        # The window depends on the server's memory and settings, and is chosen as the model loads.
        # A request with no prompt only loads it, which the first reply would do anyway.
        loaded = await self._ask("generate", {"model": self.wire.model, "stream": False})
        window = await self._loaded_window() or await self._listed_window()
        self.context_window = window or self.context_window
        self._window_is_settled = bool(window or loaded)

    async def _ask(self, endpoint: str, body: dict[str, Any] | None = None) -> Any:
        # Ollama's own API lies beside `v1/chat/completions`.
        answer = await self._http.fetch(f"../../api/{endpoint}", body)
        return answer if isinstance(answer, dict) else None

    async def _loaded_window(self) -> int | None:
        name = self.wire.model.lower()
        for loaded in (await self._ask("ps") or {}).get("models") or ():
            match loaded:
                case {"name": str(listed), "context_length": int(window)}:
                    if listed.lower() in (name, f"{name}:latest"):
                        return window
        return None

    async def _listed_window(self) -> int | None:
        """For cloud models, which never load here, and for old servers."""
        shown = await self._ask("show", {"model": self.wire.model}) or {}
        if chosen := re.search(r"^num_ctx\s+(\d+)", str(shown.get("parameters")), re.M):
            return int(chosen[1])
        # Only a cloud model is sure to run with the window that it was trained for.
        if self.wire.model.endswith("cloud") or shown.get("remote_host"):
            for key, value in (shown.get("model_info") or {}).items():
                if key.endswith(".context_length") and isinstance(value, int):
                    return value
        return None
