"""A .npz member's checksum is verified however its rows are cut up."""

import zipfile

import numpy as np
import pytest

import feedrail as fr

ROWS = 3000
WRONG = r"a\.npz: array 'x': its checksum does not match"

WAYS = {
    "whole": lambda path, **options: fr.read_numpy(path, **options),
    "in splits": lambda path, **options: fr.read_numpy(path, override_num_blocks=7, **options),
    "shuffled": lambda path, **options: fr.read_numpy(path, **options).shuffle(seed=1, window=64),
    "one column": lambda path, **options: fr.read_numpy(
        path, override_num_blocks=3, include_paths=True, **options
    ).select_columns(["id", "x"]),
}


def save(path, x):
    np.savez(path, id=np.arange(len(x)), x=x)
    return path


def damage(path, share=0.5):
    """Flips a bit among the values of x, and shows that NumPy notices."""
    member = zipfile.ZipFile(path).getinfo("x.npy")
    content = bytearray(path.read_bytes())
    content[member.header_offset + 400 + int(share * (member.compress_size - 400))] ^= 4
    path.write_bytes(content)
    with pytest.raises(zipfile.BadZipFile, match="CRC"):
        np.load(path)["x"]


def numbers(*shape, order="C"):
    return np.asarray(np.random.default_rng(0).random(shape, "f4"), order=order)


def in_order(dataset):
    batches = list(dataset.iter_batches(batch_size=None))
    ids, x = (np.concatenate([batch[name] for batch in batches]) for name in ("id", "x"))
    return x[np.argsort(ids)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_flipped_bit_is_an_error_however_the_rows_are_cut(tmp_path, way, order, share):
    x = numbers(ROWS, 5, order=order)
    path = save(tmp_path / "a.npz", x)
    np.testing.assert_array_equal(in_order(WAYS[way](path)), x)
    damage(path, share)
    with pytest.raises(fr.DataError, match=WRONG):
        in_order(WAYS[way](path))
    assert len(fr.read_numpy(path).select_columns(["id"]).to_arrow()) == ROWS


def test_tasks_that_each_read_a_part_verify_it_together(tmp_path, backend):
    x = numbers(ROWS, 1500)
    path = save(tmp_path / "a.npz", x)
    np.testing.assert_array_equal(in_order(fr.read_numpy(path, override_num_blocks=40)), x)
    damage(path)
    with pytest.raises(fr.DataError, match=WRONG):
        in_order(fr.read_numpy(path, override_num_blocks=40))


def test_ranks_and_resumed_epochs_find_no_fault_in_a_sound_file(tmp_path):
    x = numbers(ROWS, 5)
    dataset = fr.read_numpy(save(tmp_path / "a.npz", x), override_num_blocks=7).shuffle(seed=2)
    ids = []
    for rank in range(3):
        with dataset.shard(rank, 3).iter_batches(batch_size=130) as loader:
            ids += list(next(iter(loader))["id"])
            state = loader.state_dict()
        with dataset.shard(rank, 3).iter_batches(batch_size=130) as loader:
            loader.load_state_dict(state)
            ids += [each for batch in loader for each in batch["id"]]
    assert sorted(ids) == list(range(ROWS))


@pytest.mark.parametrize("way", WAYS)
def test_skipping_gives_no_row_of_a_damaged_file_and_counts_it_once(tmp_path, way):
    damage(save(tmp_path / "a.npz", numbers(ROWS, 5)), share=0)
    sound = numbers(40, 5) + 1
    save(tmp_path / "b.npz", sound)
    with pytest.warns(match=WRONG):
        found = in_order(WAYS[way](tmp_path, on_error="skip", max_errors=1))
    np.testing.assert_array_equal(found, sound)


def test_skipping_gives_no_early_block_of_a_damaged_deflated_array(tmp_path):
    archive = zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=0)
    with archive, archive.open("x.npy", "w") as member:
        np.save(member, numbers(ROWS, 800))
    damage(tmp_path / "a.npz", share=0.001)
    with pytest.warns(match=r"a\.npz: array 'x'"):
        assert fr.read_numpy(tmp_path, on_error="skip").take_all() == []
