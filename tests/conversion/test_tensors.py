"""Arrays from row functions, alone and inside dicts, tuples and lists."""

import collections

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import feedrail as fr
from conversion.random_values import described


def tensor(shape, number):
    return (np.arange(np.prod(shape, dtype=int), dtype="f4") + number).reshape(shape)


def of_shapes(shapes, **options):
    """Blocks of two rows."""
    numbers = fr.range(len(shapes), override_num_blocks=len(shapes) // 2)
    dataset = numbers.map(lambda r: {**r, "x": tensor(shapes[r["id"]], r["id"])}, **options)
    return dataset, [tensor(shape, number) for number, shape in enumerate(shapes)]


def tensors_of(dataset):
    return described([row["x"] for row in sorted(dataset.take_all(), key=lambda row: row["id"])])


LATER_SHAPES = [
    [(2,), (2,), (3,), (0,), (4,), (4,)],
    [(1, 4), (1, 4), (0, 4), (2, 4), (3, 4), (3, 4)],
    [(2, 2), (2, 2), (), (3,), (1, 2, 3), (1, 2, 3)],
]


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("shapes", LATER_SHAPES)
def test_another_shape_in_a_later_block_is_no_error(compute, shapes, tmp_path):
    dataset, expected = of_shapes(shapes, compute=compute)
    dataset.write_parquet(tmp_path)
    assert tensors_of(fr.read_parquet(tmp_path)) == described(expected)
    assert tensors_of(dataset.shuffle().map_batches(lambda batch: batch)) == described(expected)


@pytest.mark.parametrize("shapes", LATER_SHAPES)
def test_every_step_and_consumer_takes_shapes_that_differ(shapes):
    dataset, expected = of_shapes(shapes)
    for later in (
        dataset.materialize(),
        fr.mix([dataset, dataset.limit(0)], [1, 1]),
        dataset.with_column("x", pc.field("x")).fill_null({"x": 0}),
        dataset.cast({"x": "float64"}).cast({"x": "float32"}),
        fr.from_arrow(dataset.to_arrow()),
        fr.from_arrow(pa.table(dataset)),
    ):
        assert tensors_of(later) == described(expected)
    assert described(list(dataset.to_pandas()["x"])) == described(expected)


@pytest.mark.parametrize("shapes", LATER_SHAPES)
def test_a_batch_stacks_the_rows_that_agree(shapes):
    dataset, expected = of_shapes(shapes)
    for later in (dataset, dataset.materialize(), dataset.map_batches(lambda batch: batch)):
        first, second, third = (batch["x"] for batch in later.iter_batches(batch_size=2))
        np.testing.assert_array_equal(first, np.stack(expected[:2]), strict=True)
        np.testing.assert_array_equal(third, np.stack(expected[4:]), strict=True)
        assert second.dtype == object and described(list(second)) == described(expected[2:4])


def test_tensors_that_agree_have_the_types_that_other_programs_know():
    rows = fr.range(2).map(lambda row: {"vector": np.ones(3, "f4"), "matrix": np.ones((2, 3))})
    assert rows.to_arrow().schema.types == [
        pa.list_(pa.float32()),
        pa.fixed_shape_tensor(pa.float64(), (2, 3)),
    ]


def test_a_blocks_size_does_not_depend_on_where_the_epoch_was_resumed():
    """A shuffle cuts its windows by those sizes."""
    dataset, _ = of_shapes([(1, 1), (2, 1), *[(1, 1)] * 6])
    sizes = dataset.map_batches(lambda table: {"n": [table.nbytes]}, batch_format="pyarrow")
    loader = sizes.iter_batches(batch_size=1)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), [batch["n"][0] for batch in batches]
    loader.load_state_dict(state)
    assert [batch["n"][0] for batch in loader] == rest


@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize("nothing", [[], np.array([]), np.zeros((0, 4))], ids=repr)
def test_no_boxes_pad_like_any_others(blocks, nothing):
    boxes = [nothing, np.ones((2, 4), "f4"), nothing]
    dataset = fr.range(3, override_num_blocks=blocks).map(lambda row: {"x": boxes[row["id"]]})
    (batch,) = dataset.iter_torch_batches(pad_value=0)
    expected = torch.zeros(3, 2, 4)
    expected[1] = 1
    torch.testing.assert_close(batch["x"], expected)


@pytest.mark.parametrize("options", [{}, {"max_retries": 1}, {"on_error": "skip"}], ids=str)
def test_values_are_copied_as_they_are_returned_or_yielded(compute, options):
    def grow(row):
        state = {"seen": [], "array": np.zeros(1), "tensor": torch.zeros(1), "data": bytearray(1)}
        for number in range(3):
            state["seen"].append([number])
            state["array"][0] = state["tensor"][0] = state["data"][0] = number
            row["own"] += 1
            yield {"state": state, "own": row["own"]}

    source = fr.from_numpy({"own": np.zeros((1, 1, 1))})
    rows = source.flat_map(grow, compute=compute, **options).take_all()
    for number, row in enumerate(rows):
        state = row["state"]
        assert state["seen"] == [[each] for each in range(number + 1)]
        assert state["array"][0] == state["tensor"][0] == state["data"][0] == number
        assert row["own"].item() == number + 1
    assert len(rows) == 3


def test_a_buffer_that_a_map_or_a_list_of_items_reuses_is_copied():
    buffer = np.zeros((1, 1))

    def fill(row):
        buffer[:] = row["id"]
        return {"x": buffer}

    for rows in (fr.range(3).map(fill), fr.from_items(fill({"id": n}) for n in range(3))):
        assert rows.take_batch()["x"].ravel().tolist() == [0, 1, 2]


def test_an_array_changed_after_it_was_yielded_comes_out_as_it_was():
    def yield_then_change(row):
        yield row
        row["x"] += 1

    rows = fr.from_numpy({"x": np.zeros((1, 2, 2))}).flat_map(yield_then_change)
    assert not rows.take_batch()["x"].any()


Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"boxes": torch.full((2, 4), n / 2), "id": n, "name": f"image {n}"},
        lambda n: {"deep": {"er": (torch.tensor(n), torch.ones(2, dtype=torch.bfloat16))}},
        lambda n: (torch.full((2,), n), torch.full((3,), n)),
        lambda n: [torch.full((2, 2), n / 2), torch.ones(1, 1)],
        lambda n: [torch.full((2,), n / 2), torch.tensor([n])],
        lambda n: Pair(torch.ones(1), n),
        lambda n: torch.full((2, 3), n / 3, dtype=torch.bfloat16),
        lambda n: torch.tensor(n / 3, dtype=torch.bfloat16),
    ],
)
@pytest.mark.parametrize("blocks", [1, 6])
def test_nested_samples_give_the_batches_of_a_dataloader(make, blocks):
    def plain(batch):
        if isinstance(batch, dict):
            return {key: plain(each) for key, each in batch.items()}
        if isinstance(batch, list | tuple):
            return list(map(plain, batch))
        return (batch.dtype, batch.tolist()) if isinstance(batch, torch.Tensor) else batch

    samples = [{"x": make(n)} for n in range(6)]
    ours = fr.from_torch(samples, override_num_blocks=blocks).map(lambda row: row)
    theirs = DataLoader(samples, batch_size=4)
    assert plain(list(ours.iter_torch_batches(batch_size=4))) == plain(list(theirs))


def test_targets_of_varying_shape_and_keys_reach_a_collate_function_whole():
    targets = [{"boxes": np.ones((1, 4))}, {"boxes": np.ones((2, 4)), "mask": np.ones((2, 2), "?")}]
    for blocks in (1, 2):
        dataset = fr.from_torch([{"x": each} for each in targets], override_num_blocks=blocks)
        assert described(list(dataset.take_batch()["x"])) == described(targets)
        (batch,) = dataset.iter_torch_batches(pad_value=0)
        assert batch["x"]["boxes"].shape == (2, 2, 4)
        assert batch["x"]["mask"][0] is None and batch["x"]["mask"][1].dtype == torch.bool


def test_pillow_images_are_their_pixels():
    image = Image.frombytes("RGB", (2, 1), bytes(range(6)))
    row = {"image": image, "views": [image, image.convert("L")], "more": {"mask": image}}
    pixels = np.asarray(image)
    expected = {"image": pixels, "views": [pixels, np.asarray(image.convert("L"))]}
    for rows in (fr.from_items([row]), fr.range(1).map(lambda _: row)):
        assert described(rows.take(1)[0]) == described({**expected, "more": {"mask": pixels}})


def test_bfloat16_is_float32_to_numpy_and_itself_to_torch_until_it_changes(compute):
    exact = torch.tensor([[1.5, 3e38]], dtype=torch.bfloat16)
    small = fr.range(1).map_batches(lambda batch: {"x": exact}, compute=compute)
    np.testing.assert_array_equal(small.take_batch()["x"], exact.float().numpy(), strict=True)

    def nudge(batch):
        batch["x"] += np.float32(0.001)
        return batch

    wide = fr.from_numpy({"x": np.array([[0.1, 0.2]], "f4")})
    for dataset, expected in [
        (small.shuffle().map_batches(lambda batch: batch), exact),
        (small.map_batches(nudge), exact.float() + 0.001),
        (small.cast({"x": "float32"}), exact.float()),
        (small.union(wide), torch.cat([exact.float(), torch.tensor([[0.1, 0.2]])])),
    ]:
        (batch,) = dataset.iter_torch_batches(epoch=0)
        torch.testing.assert_close(batch["x"], expected, rtol=0, atol=0)


@pytest.mark.parametrize("modes", [("L", "P"), ("RGBA", "CMYK"), ("RGB", "YCbCr")])
@pytest.mark.parametrize("blocks", [1, 2])
def test_pillow_images_whose_bands_mean_different_things_share_no_column(modes, blocks):
    numbers = fr.range(2, override_num_blocks=blocks)
    with pytest.raises(fr.SchemaError, match="modes that do not mix"):
        numbers.map(lambda row: {"x": Image.new(modes[row["id"]], (2, 2))}).to_arrow()


def test_a_first_block_of_empty_lists_is_padded():
    lists = fr.range(2, override_num_blocks=2).map(lambda row: {"x": [7] * row["id"]})
    batches = lists.iter_torch_batches(batch_size=1, pad_value=0, pad_to=2)
    expected = [{"x": torch.tensor([[0, 0]])}, {"x": torch.tensor([[7, 0]])}]
    torch.testing.assert_close(list(batches), expected)
