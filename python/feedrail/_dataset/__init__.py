"""`Dataset`, with a module for each group of its methods."""

from .dataset import Dataset
from .mixing import mix

__all__ = ["Dataset", "mix"]
