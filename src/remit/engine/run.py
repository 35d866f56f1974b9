"""One run: a user's message with all that follows it, or one session of a front with no model."""

import os
from collections.abc import Iterable
from typing import Any

from remit.core.errors import Stopped
from remit.core.events import Result, Stop
from remit.core.receipts import ReceiptCounter
from remit.policy.limits import Cap


class Run(ReceiptCounter):
    # Set when the run ends.
    result: Result

    def __init__(self, budget: Iterable[Cap]) -> None:
        super().__init__()
        self.id = os.urandom(8).hex()
        self.budget = tuple(budget)
        self.answer = ""
        self.output: Any = None
        self.stop: Stop = "answer"
        self.error: BaseException | None = None

    def spent(self, coming_tokens: int = 0) -> str:
        """Say which cap on tokens or cost the run and its descendants have reached, if any."""
        cost = self.receipt.cost
        for cap in self.budget:
            if cap.rule == "max_tokens" and self.tokens_used + coming_tokens >= cap.amount:
                used = f"{self.tokens_used:,} of {cap.amount:,.0f} tokens are used"
                if self.tokens_used < cap.amount:
                    used += f", and the next request needs about {coming_tokens:,}"
                return f"{used} (`max_tokens`, {cap.source})"
            if cap.rule != "max_cost":
                continue
            if cost is None:
                return f"a model of unknown price was used (`max_cost`, {cap.source})"
            if cost >= cap.amount:
                return f"${cost:.4g} of ${cap.amount:g} is used (`max_cost`, {cap.source})"
        return ""

    def check_budget(self, coming_tokens: int) -> None:
        """Raise `Stopped` if the run may not send the model a request of that size."""
        for cap in self.budget:
            if cap.rule == "max_turns" and self.receipt.turns >= cap.amount:
                turns = f"{cap.amount:.0f} turns (`max_turns`, {cap.source})"
                raise Stopped(f"Stopped with no answer after {turns}.")
        if reason := self.spent(coming_tokens):
            raise Stopped(f"Stopped: {reason}.")
