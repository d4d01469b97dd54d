"""A mask cannot see the padding that `pack` has put into a row."""

import pytest

import feedrail as fr


@pytest.mark.parametrize("then", ["nothing", "shuffle", "mix", "cache"])
def test_a_mask_of_packed_rows_is_refused(then, tmp_path):
    packed = fr.from_items([{"x": [1, 2]}] * 5).pack("x", 4, segments=True)
    if then == "cache":
        packed = packed.cache(tmp_path, key="1")
    packed = {"shuffle": packed.shuffle(), "mix": fr.mix([packed, packed], [1, 1])}.get(
        then, packed
    )
    with pytest.raises(fr.SchemaError, match="segment_ids > 0"):
        list(packed.iter_batches(mask_columns={"x": "mask"}))
