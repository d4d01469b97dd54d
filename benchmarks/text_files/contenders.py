"""Each library reading a file named "csv" or "json" with its defaults, whole or streamed."""


def _totals(blocks):
    rows = labels = 0
    for block in blocks:
        rows += len(block)
        labels += int(block["label"].to_numpy().sum())
    return {"rows": rows, "labels": labels}


def feedrail(path, whole):
    import feedrail as fr

    data = fr.read_csv(path) if path.endswith("csv") else fr.read_json(path)
    return _totals(data.iter_batches(batch_size=None, batch_format="pyarrow"))


def pyarrow(path, whole):
    from pyarrow import csv, json

    if path.endswith("csv"):
        return _totals([csv.read_csv(path)] if whole else csv.open_csv(path))
    return _totals([json.read_json(path)] if whole else json.open_json(path))


def polars(path, whole):
    import polars as pl

    if path.endswith("csv"):
        return _totals([pl.read_csv(path)] if whole else pl.scan_csv(path).collect_batches())
    return _totals([pl.read_ndjson(path)] if whole else pl.scan_ndjson(path).collect_batches())
