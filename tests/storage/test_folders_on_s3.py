import pytest

import feedrail as fr
from formats.folders.tables import LAYOUTS, make_table, ways_in


@pytest.mark.parametrize("kind", LAYOUTS)
def test_a_table_is_refused_however_it_is_reached(bucket, tmp_path, kind):
    make_table(tmp_path / "lake/t", kind)
    url, options = bucket.upload(tmp_path / "lake"), {"storage_options": bucket.options}
    folders, globs = ways_in(kind)
    for path in folders + globs:
        with pytest.raises(fr.DataError, match=f"{url}/t belongs to an? {kind}"):
            fr.read_parquet(f"{url}/{path}", on_error="skip", **options).count()
    for path in folders:
        with pytest.raises(fr.UsageError, match=kind):
            fr.range(1).write_parquet(f"{url}/{path}", mode="overwrite", **options)
    assert {request.method for request in bucket.proxy.requests} <= {"GET", "HEAD"}


def test_looking_for_a_table_takes_few_requests_and_may_be_forbidden(bucket):
    options = {"storage_options": bucket.options}
    rows = fr.from_items([{"id": n, "key": n} for n in range(6)])
    rows.write_parquet(f"{bucket.url}/data/out", partition_cols="key", **options)

    def is_outside(request):
        return "list-type" in request.query and "prefix=data/out/key" not in request.query

    bucket.proxy.requests.clear()
    bucket.proxy.fault = lambda request: 403 if is_outside(request) else None
    folders = [f"{bucket.url}/data/out/key={n}" for n in range(6)]
    assert fr.read_parquet(folders, **options).take_all() == rows.take_all()
    # For a write as recent as this one, the folder above each may be looked into once more.
    assert sum(map(is_outside, bucket.proxy.requests)) <= 2 + len(folders)
    rows.write_parquet(folders[0], mode="overwrite", **options)
    assert fr.read_parquet(folders[0], **options).count() == 6


def test_empty_and_underscored_classes_keep_their_numbers(bucket):
    for key in ("_rest/a.pgm", "cat/a.pgm"):
        bucket.put(f"pets/{key}", b"P2 1 1 255 9\n")
    bucket.put("pets/bee/.keep", b"")
    ds = fr.read_images(f"{bucket.url}/pets", labels=True, storage_options=bucket.options)
    assert [row["label"] for row in ds.take_all()] == [0, 2]
