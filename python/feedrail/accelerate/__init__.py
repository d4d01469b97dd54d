"""Loaders for a loop on Hugging Face's Accelerate."""

try:
    import accelerate as _accelerate  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "accelerate":
        raise
    raise ModuleNotFoundError(
        "feedrail.accelerate needs Accelerate: pip install accelerate", name="accelerate"
    ) from None

from feedrail.accelerate._prepared import PreparedLoader, prepare

__all__ = ["PreparedLoader", "prepare"]
