"""From the user's paths and storage arguments to the engine's storage."""

from .files import Files, Root
from .locating import Location, Path, Paths, locate, path_list

__all__ = ["Files", "Location", "Path", "Paths", "Root", "locate", "path_list"]
