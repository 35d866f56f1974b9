"""A model's context window and prices, from genai-prices.

Importing that library takes longer than a whole run's start, so each model's entry is kept in
Remit's cache folder until the library changes.
"""

import os
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from remit.core.messages import Usage

# For a model that the library does not know. Too high a guess costs one refused request.
DEFAULT_WINDOW = 128_000
_RATE_NAMES = (
    "input_mtok",
    "output_mtok",
    "cache_read_mtok",
    "cache_write_mtok",
    "requests_kcount",
)


class Price(Struct, frozen=True, omit_defaults=True):
    # By the library's name for each rate: pairs of a number of input tokens, and the dollars that
    # apply to a request with more than that.
    rates: dict[str, list[tuple[int, float]]]
    since: date | None = None
    # The part of each day in which it applies, in UTC.
    hours: tuple[time, time] | None = None

    def applies(self, now: datetime) -> bool:
        if self.hours:
            (start, end), clock = self.hours, now.timetz()
            return start <= clock < end if start <= end else not end <= clock < start
        return self.since is None or self.since <= now.date()

    def cost(self, usage: Usage) -> float:
        rate = {
            name: [dollars for above, dollars in tiers if usage.input > above][-1]
            for name, tiers in self.rates.items()
        }
        plain = rate.get("input_mtok", 0)
        per_million = (
            max(usage.input - usage.cached - usage.cache_write, 0) * plain
            + usage.cached * rate.get("cache_read_mtok", plain)
            + usage.cache_write * rate.get("cache_write_mtok", plain)
            + usage.output * rate.get("output_mtok", 0)
        )
        return per_million / 1e6 + rate.get("requests_kcount", 0) / 1e3


class ModelInfo(Struct, frozen=True):
    context_window: int = DEFAULT_WINDOW
    # The last that applies holds. With none, the price is unknown.
    prices: tuple[Price, ...] = ()

    def cost(self, usage: Usage) -> float | None:
        """Price one request, in US dollars."""
        if not self.prices:
            return None
        now = datetime.now(UTC)
        price = next((p for p in reversed(self.prices) if p.applies(now)), self.prices[0])
        return price.cost(usage)


FREE = (Price({}),)


class _Cache(Struct):
    # The size and time of the library's data file.
    version: str = ""
    models: dict[str, ModelInfo] = {}


def look_up(provider: str, model: str, cache_folder: Path) -> ModelInfo:
    library = find_spec("genai_prices")
    assert library and library.origin
    data_file = Path(library.origin).with_name("data.py")
    status = data_file.stat()
    version, key = f"{status.st_size}-{status.st_mtime_ns}", f"{provider}:{model}"
    path, cache = cache_folder / "models.json", _Cache(version)
    with suppress(OSError, ValueError, msgspec.DecodeError):
        stored = msgspec.json.decode(path.read_bytes(), type=_Cache)
        cache = stored if stored.version == version else cache
    if key not in cache.models:
        if not _is_mentioned(model, data_file):
            return ModelInfo()
        cache.models[key] = from_library(provider, model)
        # Without a cache that it can write, a run only starts more slowly.
        with suppress(OSError):
            cache_folder.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.urandom(4).hex()}")
            draft.write_bytes(msgspec.json.encode(cache))
            draft.replace(path)
    return cache.models[key]


def _is_mentioned(model: str, data_file: Path) -> bool:
    """A name that shares no word with the library's data cannot match, and so needs no import."""
    data = data_file.read_bytes()
    return any(word.encode() in data for word in re.findall(r"[a-z0-9]+", model.lower()))


def from_library(provider: str, model: str) -> ModelInfo:
    from genai_prices.data_snapshot import get_snapshot

    find = get_snapshot().find_provider_model
    with suppress(LookupError):
        seller, entry = find(model, None, provider, None)
        conditional = entry.prices if isinstance(entry.prices, list) else []
        prices = [_price(each.prices, each.constraint) for each in conditional]
        return ModelInfo(_window(seller, entry), tuple(prices or [_price(entry.prices, None)]))
    with suppress(LookupError):
        # Through a gateway the model has its maker's window, but not always its maker's price.
        return ModelInfo(_window(*find(model.rpartition("/")[2], None, None, None)))
    return ModelInfo()


def _window(seller: Any, entry: Any) -> int:
    """Many entries have no window. The largest in the same family is then the best guess."""
    family = entry.id.partition("-")[0] + "-"
    related = (each.context_window or 0 for each in seller.models if each.id.startswith(family))
    return int(entry.context_window or max(related, default=0) or DEFAULT_WINDOW)


def _price(listed: Any, constraint: Any) -> Price:
    rates = {}
    for name in _RATE_NAMES:
        if (rate := getattr(listed, name, None)) is not None:
            tiers = [(tier.start, float(tier.price)) for tier in getattr(rate, "tiers", ())]
            rates[name] = [(-1, float(getattr(rate, "base", rate))), *tiers]
    if hasattr(constraint, "start_time"):
        start, end = constraint.start_time, constraint.end_time
        return Price(rates, hours=(_in_utc(start), _in_utc(end)))
    return Price(rates, since=getattr(constraint, "start_date", None))


def _in_utc(clock: time) -> time:
    return datetime.combine(date(2000, 1, 1), clock, clock.tzinfo or UTC).astimezone(UTC).timetz()
