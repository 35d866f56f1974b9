"""Models behind `core`'s `Model` protocol. Each wire format is imported when first used."""

from remit.models.hub import EMBEDDED_MODEL, download_needed
from remit.models.opening import open_model
from remit.models.providers import default_model, otel_provider_name

__all__ = ["EMBEDDED_MODEL", "default_model", "download_needed", "open_model", "otel_provider_name"]
