"""A support bot that keeps its conversation in a file of its own, and stores nothing else.

Run it, and then again to go on:  python examples/support_bot.py "Where is order 17?"
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec

from remit import Agent, CallContext, Message, RemitError, ToolError, tool

ORDERS = {("c1", 17): "shipped on Monday", ("c2", 18): "being packed"}
CONVERSATION = Path("conversation.json")


@dataclass
class Customer:
    id: str


@tool(effects={"read"})
def order_status(number: int, context: CallContext) -> str:
    """Say where one of the customer's orders is."""
    # The customer comes from the caller, so the model cannot ask about anyone else.
    customer: Customer = context.session.context
    if (customer.id, number) not in ORDERS:
        raise ToolError(f"This customer has no order {number}.")
    return ORDERS[customer.id, number]


saved = CONVERSATION.read_bytes() if CONVERSATION.exists() else b"[]"
history = msgspec.json.decode(saved, type=list[Message])
try:
    agent = Agent(tools=[order_status], store=False)
    result = agent.run_sync(" ".join(sys.argv[1:]), history=history, context=Customer("c1"))
except RemitError as error:
    sys.exit(str(error))
CONVERSATION.write_bytes(msgspec.json.encode(result.messages))
print(result.text)
