"""Draws the README's chart, docs/images/speed.svg, from the tables of docs/performance.md."""

from html import escape

from benchmarks.harness.driver import ROOT

# The title, and the first cell of the table row. Longer bars are better in all of them.
PANELS = {
    "TFRecord into batches, rows/s": "Read, rows/s",
    "Parquet, shuffled row-major, million rows/s": "Shuffled row-major, batch 256",
    "Parquet into column batches, million rows/s": "Columns, batch 4096",
    "JPEGs from tar shards, images/s": "Images/s",
}
WIDTH, PANEL_WIDTH, PANEL_HEIGHT = 840, 410, 116
LABEL_WIDTH, LONGEST_BAR, ROW_HEIGHT = 92, 220, 24
OURS, THEIRS = "#2563eb", "#9ca3af"


def figures(measure):
    """Feedrail's figure, and the peers' from that row and those that continue it."""
    lines = (ROOT / "docs/performance.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:5]] for line in lines if line[:2] == "| "]
    first = [row[0] for row in rows].index(measure)
    found = {"Feedrail": rows[first][1]}
    for row in rows[first:]:
        if row[0] not in (measure, ""):
            break
        found.setdefault(row[2].removeprefix("by hand over ").split(",")[0], row[3])
    return {name: float(text.replace(",", "")) for name, text in found.items()}


def panel(left, top, title, values):
    yield f'<text x="{left}" y="{top}" font-weight="bold">{escape(title)}</text>'
    for number, (name, value) in enumerate(values.items()):
        x, y = left + LABEL_WIDTH, top + 12 + number * ROW_HEIGHT
        length = max(1, round(LONGEST_BAR * value / max(values.values())))
        colour = THEIRS if number else OURS
        yield f'<text x="{left}" y="{y + 14}">{escape(name)}</text>'
        yield f'<rect x="{x}" y="{y}" width="{length}" height="18" fill="{colour}"/>'
        yield f'<text x="{x + length + 6}" y="{y + 14}">{value:,g}</text>'


def main():
    height = 8 + PANEL_HEIGHT * ((len(PANELS) + 1) // 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#111827">',
        f'<rect width="{WIDTH}" height="{height}" fill="#ffffff"/>',
    ]
    for number, (title, measure) in enumerate(PANELS.items()):
        row, column = divmod(number, 2)
        lines += panel(16 + column * PANEL_WIDTH, 26 + row * PANEL_HEIGHT, title, figures(measure))
    (ROOT / "docs/images/speed.svg").write_text("\n".join([*lines, "</svg>\n"]))


if __name__ == "__main__":
    main()
