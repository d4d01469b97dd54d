"""The report as one page, with no script and nothing to fetch."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._core import format_bytes, format_percent, format_time
from .._printable import printable
from . import timeline
from .markup import Markup, tag
from .timeline import Track

Figures = Mapping[str, Any]

_COLOURS = ("#3d7dd8", "#2a9d8f", "#8e6bd0", "#c9a227", "#4fb0d6", "#7a9a3a", "#c26aa5")
_CULPRIT, _WAIT, _STEP = "#e4572e", "#8a93a3", "#4c9f70"

_BEHAVIOURS = {
    "idle": "",
    "computes": "computes",
    "holds_gil": "holds the GIL",
    "sleeps": "sleeps or waits for I/O",
    "waits_for_gil": "waits for the GIL",
}

_PAGE_STYLE = """
:root { color-scheme: light dark; --ink: #1d2330; --soft: #5d6677; --line: #dfe3ea;
  --paper: #fff; --well: #f3f5f8 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ef; --soft: #9aa3b2; --line: #323946; --paper: #14181f; --well: #1e242e } }
body { margin: 0 auto; padding: 24px; max-width: 1040px; color: var(--ink);
  background: var(--paper); font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
"""

# Plain rules only, so that a notebook can confine each to its own output.
STYLE = """
.finding { margin: 0; font-size: 19px; font-weight: 600 }
.heading { margin: 22px 0 8px; font-size: 12px; letter-spacing: .06em; text-transform: uppercase;
  color: var(--soft) }
.remedy { margin: 10px 0; padding: 8px 12px; font-size: 16px; background: var(--well);
  border-left: 4px solid #e4572e }
.note { margin: 6px 0; color: var(--soft) }
.name { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.breakdown, .timeline { display: grid; gap: 5px 12px; align-items: center }
.breakdown { grid-template-columns: min(230px, 35%) 1fr 80px 40px }
.breakdown .bar { height: 15px; background: var(--well) }
.breakdown .bar div { height: 100% }
.figure { text-align: right; font-variant-numeric: tabular-nums }
.timeline { grid-template-columns: min(230px, 35%) minmax(0, 1fr) }
.timeline svg { width: 100%; background: var(--well) }
.gap { fill: var(--line) }
.axis { position: relative; height: 20px; font-size: 12px; color: var(--soft) }
.axis span { position: absolute; padding-left: 4px; white-space: nowrap;
  border-left: 1px solid var(--soft) }
.scroll { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 4px 0 4px 12px; text-align: right; white-space: nowrap;
  border-bottom: 1px solid var(--line) }
th { font-weight: 500; color: var(--soft) }
th:first-child, td:first-child { padding-left: 0; text-align: left }
"""

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def render(figures: Figures, events: Sequence[Figures]) -> str:
    """`figures` is `Stats.to_dict()`, and `events` are those of the same run's trace."""
    style = tag("style", Markup(_PAGE_STYLE + STYLE))
    head = tag("head", Markup(_HEAD), tag("title", "Feedrail run"), style)
    body = tag("body", *sections(figures, events))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def sections(
    figures: Figures, events: Sequence[Figures], title: str = "h1", heading: str = "h2"
) -> list[Markup]:
    """`title` and `heading` name the elements for those."""
    loop, bottleneck = figures["iterator"], figures["bottleneck"]
    tracks = _tracks(figures)
    waits = Track("wait", "the loop waits", _WAIT)
    return [
        tag(title, bottleneck["finding"], class_="finding"),
        tag("p", bottleneck["remedy"], class_="remedy"),
        tag("p", _summary(figures), class_="note"),
        tag(heading, "Where the loop's time went", class_="heading"),
        _breakdown(figures, tracks),
        tag(heading, "Timeline", class_="heading"),
        timeline.draw(events, [*tracks, waits], loop["total_s"]),
        tag(heading, "Operators", class_="heading"),
        _operators(figures["operators"]),
        *(
            part
            for mix in figures["mixes"]
            for part in (tag(heading, "Mix", class_="heading"), _shares(mix["datasets"]))
        ),
        tag(heading, "Loader", class_="heading"),
        _stages(loop),
        tag("p", _resources(figures), class_="note"),
    ]


def _tracks(figures: Figures) -> list[Track]:
    names: list[tuple[int | str, str]] = [
        (index, operator["name"]) for index, operator in enumerate(figures["operators"])
    ]
    names += [(stage, stage) for stage in figures["iterator"]["work_s"]]
    culprit = figures["bottleneck"]["name"]
    return [
        Track(key, name, _CULPRIT if name == culprit else colour)
        for (key, name), colour in zip(names, itertools.cycle(_COLOURS))
    ]


def _summary(figures: Figures) -> str:
    loop = figures["iterator"]
    rate = f", {loop['rows'] / loop['total_s']:,.0f} rows/s" if loop["total_s"] > 0 else ""
    return (
        f"{loop['rows']:,} rows in {loop['batches']:,} batches, "
        f"{format_time(loop['total_s'])}{rate}. "
        f"First batch after {format_time(loop['first_batch_s'])}."
    )


def _breakdown(figures: Figures, tracks: Sequence[Track]) -> Markup:
    loop = figures["iterator"]
    shares = []
    for track in tracks:
        if isinstance(track.key, str):
            shares.append((track.label, loop["blocked_by"][track.key], track.colour))
            continue
        operator = figures["operators"][track.key]
        blocked, storage = operator["blocked_s"], operator["blocked_on_storage_s"]
        if operator["storage_s"] > 0:
            shares.append((f"{track.label}: storage", storage, track.colour))
            shares.append((f"{track.label}: decoding", blocked - storage, track.colour))
        else:
            shares.append((track.label, blocked, track.colour))
    shares.append(("other", loop["blocked_by"]["other"], _WAIT))
    total = max(loop["total_s"], 1e-9)
    shown = [share for share in shares if share[1] >= total / 1000]
    cells = []
    for label, seconds, colour in [*shown, ("your own step", loop["user_s"], _STEP)]:
        fill = tag("div", style=f"width:{100 * seconds / total:.2f}%;background:{colour}")
        cells += [
            tag("div", label, class_="name", title=label),
            tag("div", fill, class_="bar"),
            tag("div", format_time(seconds), class_="figure"),
            tag("div", format_percent(seconds, total), class_="figure"),
        ]
    return tag("div", *cells, class_="breakdown")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    top = tag("tr", *(tag("th", cell) for cell in header))
    return tag("div", tag("table", top, *lines), class_="scroll")


def _operators(operators: Sequence[Figures]) -> Markup:
    return _table(
        ("operator", "mostly", "blocks", "rows", "bytes", "wall", "CPU", "peak memory", "skipped"),
        (
            (
                operator["name"],
                _BEHAVIOURS[operator["usage"]["behaviour"]],
                f"{operator['blocks']:,}",
                f"{operator['rows']['total']:,}",
                format_bytes(operator["bytes"]["total"]),
                format_time(operator["wall_s"]["total"]),
                format_time(operator["cpu_s"]["total"]),
                format_bytes(operator["peak_memory_bytes"]),
                f"{operator['skipped']:,}",
            )
            for operator in operators
        ),
    )


def _shares(datasets: Mapping[str, Figures]) -> Markup:
    units = ["row"]
    if any(share["tokens"] is not None for share in datasets.values()):
        units.append("token")
    rows = [[printable(name)] for name in datasets]
    header = ["dataset"]
    for unit in units:
        header += [f"{unit}s", "share"]
        for row, share in zip(rows, datasets.values(), strict=True):
            row += [f"{share[f'{unit}s']:,}", f"{share[f'{unit}_share']:.1%}"]
    return _table(header, rows)


def _stages(loop: Figures) -> Markup:
    return _table(
        ("stage", "mostly", "mean", "longest", "total", "loop waited"),
        (
            (
                stage,
                _BEHAVIOURS[loop["usage"][stage]["behaviour"]],
                *(format_time(work[key]) for key in ("mean", "max", "total")),
                format_time(loop["blocked_by"][stage]),
            )
            for stage, work in loop["work_s"].items()
            if work["total"] > 0
        ),
    )


def _resources(figures: Figures) -> str:
    memory, io, machine = figures["memory"], figures["io"], figures["machine"]
    peak, limit = format_bytes(memory["peak_bytes"]), format_bytes(memory["limit_bytes"])
    text = f"Memory: peak {peak} of {limit}"
    if memory["spilled_bytes"]:
        text += f", {format_bytes(memory['spilled_bytes'])} spilled"
    if io["requests"]:
        text += f". Storage: {io['requests']:,} requests, {format_bytes(io['bytes'])}"
        text += f", {io['retries']:,} retries"
    return f"{text}. Processor: {format_time(machine['cpu_s'])} on {machine['cores']} cores."
