"""One run: a user's message with all that follows it, or one session of a front with no model."""

import os

from msgspec import Struct

from remit.core.errors import RemitError
from remit.core.events import Result
from remit.core.receipts import ReceiptCounter


class Budget(Struct, frozen=True):
    """The most that a run may use."""

    turns: int = 500


class Run(ReceiptCounter):
    # Set when the run ends.
    result: Result

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.id = os.urandom(8).hex()
        self.budget = budget
        self.answer = ""
        self.error: BaseException | None = None

    def check_budget(self) -> None:
        """Raise if the run may not ask the model again."""
        if self.receipt.turns >= self.budget.turns:
            raise RemitError(
                f"Stopped with no answer after {self.budget.turns} turns (`max_turns`)."
            )
