"""Reach the providers that have no preset through any-llm."""

import asyncio
import inspect
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import msgspec

from remit.core.errors import ConfigError
from remit.models import limits
from remit.models.failures import Failure, from_error, redact, retry_after
from remit.models.reader import Reader

if TYPE_CHECKING:
    from any_llm import AnyLLM


def providers() -> list[str]:
    """Name any-llm's providers: none if it is not installed."""
    if not find_spec("any_llm"):
        return []
    from any_llm import AnyLLM

    return AnyLLM.get_supported_providers()


class AnyLlmTransport:
    """Takes Chat Completions, or with `messages` Anthropic's Messages."""

    def __init__(self, provider: str, url: str | None, *, messages: bool) -> None:
        self._messages = messages
        self._provider = provider
        self._url = url
        self._timeout = limits.timeout()
        variables = self._new_client().ENV_API_KEY_NAME.split("/")
        self._secrets = [os.environ.get(variable) for variable in variables]

    def _new_client(self) -> AnyLLM:
        from any_llm import AnyLLM

        try:
            return AnyLLM.create(self._provider, api_base=self._url, unified_exceptions=True)
        except Exception as error:
            # A missing key or SDK, in whatever way that provider's SDK says so.
            raise ConfigError(f"Cannot use provider {self._provider}: {error}") from None

    async def send(self, body: bytes, reader: Reader) -> None:
        from any_llm.exceptions import AnyLLMError, ProviderError, UnsupportedParameterError

        request = msgspec.json.decode(body)
        request["stream"] = True
        # An SDK's connections belong to the loop that opened them, and must close before it does.
        client, loop = self._new_client(), asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                ask: Any = client.amessages if self._messages else client.acompletion
                async for chunk in await ask(**request):
                    deadline.reschedule(loop.time() + self._timeout)
                    data = chunk.model_dump_json(warnings=False, exclude_none=True).encode()
                    reader.count_bytes(len(data))
                    reader.event(data)
        except TimeoutError:
            raise Failure("it timed out (see REMIT_MODEL_TIMEOUT)", retry=True) from None
        except UnsupportedParameterError as error:
            raise Failure(error.message, about_content=True) from None
        except AnyLLMError as error:
            wait = retry_after(getattr(error, "retry_after", None), None)
            failure = from_error(error.message, error.status_code or 0, wait)
            # This is how any-llm reports a broken connection or stream.
            failure.retry |= isinstance(error, ProviderError) and not error.status_code
            raise failure from None
        finally:
            close = getattr(getattr(client, "client", None), "close", None)
            if inspect.iscoroutinefunction(close):
                await close()

    def redact(self, text: str) -> str:
        return redact(text, self._secrets)
