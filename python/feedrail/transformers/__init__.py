"""Hugging Face's Trainer, for datasets."""

try:
    import accelerate as _accelerate  # noqa: F401
    import transformers as _transformers  # noqa: F401
except ModuleNotFoundError as error:
    if error.name not in ("accelerate", "transformers"):
        raise
    raise ModuleNotFoundError(
        "feedrail.transformers needs two packages: pip install transformers accelerate",
        name=error.name,
    ) from None

from feedrail.transformers._trainer import Trainer

__all__ = ["Trainer"]
