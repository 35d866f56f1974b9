"""How a model is asked to answer, as a profile's `model_settings` says."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`None` leaves a choice to the provider."""

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    # How long a reasoning model thinks.
    effort: Effort | None = None
    # The longest reply, reasoning included.
    max_output_tokens: Annotated[int, Meta(gt=0)] | None = None
    # Other models, as `provider:name`, to try in order when one fails.
    fallback: tuple[str, ...] = ()
