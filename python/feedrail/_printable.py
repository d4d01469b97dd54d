"""Text that is safe to print, whatever the names in it hold."""

from . import _core


def printable(text: str) -> str:
    """One line, in which whatever a terminal would act on is spelled as in Python."""
    # The bytes of an undecodable file name are lone surrogates here.
    return _core.printable(text.encode(errors="backslashreplace"))


class Lines(str):
    """An error's message whose line breaks are meant, as where it quotes another's traceback."""
