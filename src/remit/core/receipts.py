"""The one way in which a receipt is counted: as a fold over events."""

from collections.abc import Iterable

from remit.core.events import (
    ChildEvent,
    Event,
    FilesChanged,
    PatchStored,
    Receipt,
    Result,
    ToolFinished,
    TurnFinished,
)

# A gateway's run lasts as long as its client stays.
MAX_REFUSALS = 10_000


class ReceiptCounter:
    def __init__(self) -> None:
        self.receipt = Receipt()
        # Input and output, descendants included.
        self.tokens_used = 0
        self.files: set[str] = set()
        self._running: dict[str, ReceiptCounter] = {}

    def count(self, event: Event) -> None:
        receipt = self.receipt
        if isinstance(event, TurnFinished):
            receipt.turns += not event.summary
            receipt.tokens += event.usage
        elif isinstance(event, ToolFinished):
            receipt.calls += 1
            if event.refusal and len(receipt.refusals) < MAX_REFUSALS:
                receipt.refusals.append(event.refusal)
            elif event.tool and not event.refusal:
                receipt.tools[event.tool] = receipt.tools.get(event.tool, 0) + 1
        elif isinstance(event, ChildEvent):
            self._count_for_child(event)
        elif not isinstance(event, FilesChanged | PatchStored):
            return
        self._count_shared(event)

    def _count_for_child(self, event: ChildEvent) -> None:
        name, children = event.agent_id, self.receipt.children
        if name not in self._running:
            self._running[name] = ReceiptCounter()
            # An id can be used again once its child has ended.
            key = f"{name}#{len(children) + 1}" if name in children else name
            children[key] = self._running[name].receipt
        self._running[name].count(event.event)
        if isinstance(event.event, Result):
            del self._running[name]

    def _count_shared(self, event: Event) -> None:
        """Files and money count whichever descendant changed or spent them."""
        isolated = False
        while isinstance(event, ChildEvent):
            isolated |= event.isolated
            event = event.event
        receipt = self.receipt
        if isinstance(event, TurnFinished):
            self.tokens_used += event.usage.total
            spent, cost = receipt.cost, event.usage.cost
            receipt.cost = None if spent is None or cost is None else spent + cost
        elif isinstance(event, ToolFinished) and not isolated:
            self._add_files(event.changed)
        elif isinstance(event, FilesChanged) and not isolated:
            self._add_files(event.paths)
            receipt.protected_changed = [
                *dict.fromkeys(receipt.protected_changed + event.protected)
            ]
            receipt.lost = [*dict.fromkeys(receipt.lost + event.lost)]
        elif isinstance(event, PatchStored):
            others = [each for each in receipt.patches if each != event.patch_id]
            receipt.patches = others if event.applied else [*others, event.patch_id]

    def _add_files(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.files:
                self.files.add(name)
                self.receipt.files_changed.append(name)
