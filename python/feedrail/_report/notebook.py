"""A dataset and its statistics as HTML for a notebook's cell."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from .._errors import Error
from .._plan.planned import Planned
from .._printable import printable
from . import page
from .markup import Markup, tag
from .values import counted, preview, type_name

# Gives that many first rows, and the number of all rows if it is known without running.
Peek = Callable[[int], tuple[pa.Table, int | None]]

_ROWS = 5
_COLUMNS = 50
_CELL_WIDTH = 48

# The greys are translucent, so that they suit a light theme and a dark one.
_STYLE = (
    ".feedrail { --soft: #868e9c; --line: #8884; --well: #8882; max-width: 1040px; "
    "font: 13px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }"
) + re.sub(
    r"([^{}]+)(\{[^{}]*\})",
    lambda rule: ", ".join(f".feedrail {each.strip()}" for each in rule[1].split(",")) + rule[2],
    page.STYLE
    + ".plan { font-family: monospace } .rows table { width: auto; table-layout: auto }"
    + ".rows th, .rows td { text-align: left; white-space: pre } .rows th { color: inherit }",
)


def _output(*children: Markup) -> str:
    # The other two classes keep MathJax from typesetting what stands between dollar signs.
    classes = "feedrail tex2jax_ignore mathjax_ignore"
    return str.__str__(tag("div", tag("style", Markup(_STYLE)), *children, class_=classes))


def render_stats(figures: page.Figures, events: Sequence[page.Figures]) -> str:
    """Without headings, which a notebook would put into its table of contents."""
    return _output(*page.sections(figures, events, title="div", heading="div"))


def render_dataset(dataset: Planned, peek: Peek) -> str:
    """The steps, and the columns and first rows as far as no function of the user's is needed."""
    plan = tag("div", repr(dataset), class_="plan")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A run that skips will warn for itself.
            return _output(plan, *_content(dataset, peek))
    except (Error, OSError, ImportError, pa.ArrowException) as error:
        return _output(plan, _note(f"{type(error).__name__}: {error}"))


def _content(dataset: Planned, peek: Peek) -> Iterator[Markup]:
    rows, count = peek(_ROWS) if dataset._plan.is_cheap_to_preview else (None, None)
    schema = dataset._plan.schema() if rows is None else rows.schema
    if schema is None:
        yield _note("Only running it tells the columns: see schema() and show().")
        return
    fields = list(schema)[:_COLUMNS]
    if rows is None:
        header = ["column", "type"]
        lines = [[printable(field.name), printable(type_name(field.type))] for field in fields]
        cells = [[tag("td", text) for text in line] for line in lines]
    else:
        header = [printable(field.name) for field in fields]
        cells = [[tag("td", printable(type_name(field.type)), class_="note") for field in fields]]
        cells += [
            [tag("td", preview(column[row], _CELL_WIDTH)) for column in rows.columns[:_COLUMNS]]
            for row in range(rows.num_rows)
        ]
    top = tag("tr", *(tag("th", name) for name in header))
    table = tag("table", top, *(tag("tr", *line) for line in cells))
    yield tag("div", table, class_="scroll rows")
    facts = [] if count is None else [counted(count, "row")]
    facts.append(counted(len(schema), "column"))
    if len(schema) > _COLUMNS:
        facts.append(f"{_COLUMNS} shown")
    yield _note(", ".join(facts))


def _note(text: str) -> Markup:
    return tag("p", printable(" ".join(text.split("\n"))), class_="note")
