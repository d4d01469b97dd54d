"""Every format gives the same permutation, and any row by its number."""

import pytest

import feedrail as fr
from support import all_ids
from support.staging import entries, own_cache_home  # noqa: F401


@pytest.mark.ray_sample(every=4)
def test_a_permutation_is_the_same_in_place_and_staged(small, form, backend, cache_home):
    table = small.read().shuffle(3, window="all").to_arrow()
    order = all_ids(fr.range(len(small.all)).shuffle(3, window="all"))
    assert form.numbers(table) == order
    is_in_place = form.name in ("npy", "binary", "images", "megatron", "tokens")
    assert len(entries(cache_home)) == (0 if is_in_place else 1)


@pytest.mark.ray_sample(every=8)
def test_rows_are_taken_by_their_numbers(large, form, backend):
    last = len(large.all) - 1
    wanted = [last, 0, last // 2, last // 2 + 1, 0, last // 3]
    ds = large.read()
    assert form.numbers(ds._then("take_rows", ids=wanted).to_arrow()) == wanted
    if form.name != "records":  # whose reader does not offer them
        rows = large.read(include_row_ids=True).select_columns("row_id").take_rows(wanted)
        assert rows == [{"row_id": number} for number in wanted]
    with pytest.raises(fr.UsageError, match=f"the source has {last + 1} rows"):
        ds.take_rows([last + 1])
