import subprocess
import sys
from datetime import UTC, datetime
from unittest.mock import patch

import genai_prices
import msgspec
import pytest
from genai_prices.data import providers
from msgspec.structs import replace

from remit.core.messages import AssistantMessage, Entry, Usage
from remit.models import open_model, prices
from remit.models.providers import PROVIDERS
from tests.model_server import Raw
from tests.models.support import ask


@pytest.mark.parametrize("now", [datetime(2025, 1, 6, 2), datetime(2030, 1, 7, 20)])
def test_costs_agree_with_the_library_for_every_model(now):
    now, compared = now.replace(tzinfo=UTC), 0
    with patch.object(prices, "datetime", wraps=datetime) as clock:
        clock.now.return_value = now
        for seller in providers:
            for entry in seller.models:
                if seller.find_model(entry.id, all_providers=providers) is not entry:
                    continue
                stored = msgspec.json.encode(prices.from_library(seller.id, entry.id))
                info = msgspec.json.decode(stored, type=prices.ModelInfo)
                for size in (1000, 300_000):
                    counts = genai_prices.Usage(
                        input_tokens=size,
                        output_tokens=70,
                        cache_read_tokens=500,
                        cache_write_tokens=200,
                    )
                    expected = entry.calc_price(counts, seller, genai_request_timestamp=now)
                    cost = info.cost(Usage(size, 70, 500, 200))
                    assert cost == pytest.approx(float(expected.total_price)), entry.id
                compared += 1
    assert compared > 1000


@pytest.mark.parametrize("provider", [name for name in PROVIDERS if PROVIDERS[name].default])
def test_each_default_model_has_a_price_and_a_window(serve, provider):
    _, model = serve(provider, [], PROVIDERS[provider].default)
    assert model.cost(Usage(1000, 1000)) > 0 and model.context_window >= 1_000_000


def test_a_window_is_looked_up_unless_it_is_set(serve, settings):
    assert serve("openai", [], "my-own")[1].context_window == 128_000
    _, proxied = serve("openai", [], "anthropic/claude-haiku-4-5")
    assert (proxied.context_window, proxied.cost(Usage(1))) == (200_000, None)
    assert open_model("openai:gpt-5", replace(settings, context_window=999)).context_window == 999


async def test_each_format_counts_and_prices_cache_writes(serve, provider):
    details = {"cached_tokens": 500, "cache_write_tokens": 300}
    text = [{"type": "text", "text": "Hi."}]
    usage = {"input_tokens": 1000, "output_tokens": 10, "input_tokens_details": details}
    name, body = "gpt-6.2-sol", {"output": [{"type": "message", "content": text}]}
    if provider == "openai-chat":
        body = {"choices": [{"message": {"content": "Hi."}}]}
        usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": details}
    elif provider == "anthropic":
        name, body = "claude-sonnet-5-6", {"content": text}
        usage = {"input_tokens": 200, "output_tokens": 10}
        usage |= {"cache_read_input_tokens": 500, "cache_creation_input_tokens": 300}
    _, model = serve(provider, [Raw({**body, "usage": usage})], name)
    counted, tokens = (await ask(model)).usage, Usage(1000, 10, 500, 300)
    assert replace(counted, cost=None) == tokens
    assert model.cost(counted) == model.cost(tokens) > model.cost(replace(tokens, cache_write=0))


async def test_openrouters_own_charge_is_the_cost(serve):
    usage = {"prompt_tokens": 9, "cost": 0.25, "is_byok": False}
    body = {"choices": [{"message": {"content": "Hi."}}], "usage": usage}
    _, model = serve("openrouter", [Raw(body)])
    assert model.cost((await ask(model)).usage) == 0.25


def test_ollama_is_free_and_an_unknown_model_has_no_cost(serve):
    assert serve("ollama", [], "gpt-oss")[1].cost(Usage(9, 9)) == 0
    assert serve("openai", [])[1].cost(Usage(9, 9)) is None


def test_a_sum_has_a_cost_only_if_every_part_has():
    priced = Usage(1, cost=0.5)
    assert (Usage() + priced + priced).cost == 1
    assert (Usage() + Usage(1, cost=0.0)).cost == 0
    assert (priced + Usage(1) + priced).cost is (Usage() + Usage()).cost is None


def test_a_reply_stored_before_costs_were_recorded_opens():
    row = b'{"role":"assistant","text":"a","usage":{"input":3,"output":2,"cached":1}}'
    assert msgspec.json.decode(row, type=Entry) == AssistantMessage("a", usage=Usage(3, 2, 1))


def test_a_model_that_was_looked_up_once_needs_no_import(tmp_path):
    info = prices.look_up("openai", "gpt-6.2-sol", tmp_path)
    code = f"""
import sys, pathlib
from remit.models.prices import look_up
print(look_up("openai", "gpt-6.2-sol", pathlib.Path({str(tmp_path)!r})))
look_up("openai", "scripted", pathlib.Path({str(tmp_path)!r}))
assert "genai_prices" not in sys.modules
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{info}\n"


@pytest.mark.parametrize(
    "stored", [b"{", b"\xff", b'{"version": "old", "models": {"openai:gpt-5": {}}}', None]
)
def test_a_broken_stale_or_unwritable_cache_is_passed_over(tmp_path, stored):
    (tmp_path / "models.json").write_bytes(stored or b"")
    folder = tmp_path if stored else tmp_path / "models.json"
    assert prices.look_up("openai", "gpt-5", folder) == prices.from_library("openai", "gpt-5")
