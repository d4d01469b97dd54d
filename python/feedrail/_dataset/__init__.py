"""`Dataset`, with a module for each group of its methods."""

from .dataset import Dataset, mix

__all__ = ["Dataset", "mix"]
