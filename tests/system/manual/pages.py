"""Finds the manual's pages and their examples."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[3]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^(?:\$ )?((?:\w+=\S+ )*feedrail .*)", re.MULTILINE)


class Example(NamedTuple):
    is_python: bool
    text: str

    @property
    def arguments(self):
        """Of a command."""
        words = shlex.split(self.text, comments=True)
        return words[words.index("feedrail") + 1 :]


def examples_of(page):
    """Its blocks of Python and its `feedrail` commands, in order."""
    found = []
    for language, text in _BLOCK.findall(PAGES[page].read_text()):
        if language == "python":
            found.append(Example(True, text))
        else:
            found += (Example(False, line) for line in _COMMAND.findall(text.replace("\\\n", "")))
    return found
