"""Each limit refuses input just past it, admits it once raised, and changes nothing else."""

import pickle

import pytest

import feedrail as fr
from formats.tfrecord.reference import example, frame
from support import flat, ids
from system.limits.inputs import SOUND, cases

CASES = cases(SOUND)


@pytest.mark.parametrize("name", CASES)
def test_input_past_a_limit_is_refused_until_the_limit_is_raised(tmp_path, name):
    option, make, *values = CASES[name]
    dataset = make(tmp_path / "input")
    low = dataset.with_options(**{option: values[0] - 1})
    with pytest.raises((fr.DataError, fr.SchemaError)) as refusal:
        low.to_arrow()
    message = str(refusal.value)
    assert f"limit of {values[0] - 1}. " in message
    assert f"with_options({option}=...) or FEEDRAIL_{option.upper()}" in message
    assert str(tmp_path / "input") in message
    assert low.with_options(**{option: values[-1]}).to_arrow().num_rows > 0
    with pytest.raises(type(refusal.value)):
        low.to_arrow()


@pytest.fixture
def records(tmp_path):
    """Ten short records, then one of over 2,000 bytes."""
    payloads = [example(id=[n], text=[b"a" * (2000 if n == 10 else 1)]) for n in range(11)]
    (tmp_path / "data").write_bytes(frame(*payloads))
    return tmp_path / "data"


def test_the_error_gives_the_position_and_the_size(records):
    with pytest.raises(
        fr.DataError, match=r"data, record 10 at offset \d+: the record has 20\d\d "
    ):
        fr.read_tfrecords(records).with_options(max_record_bytes="1KiB").take_all()


def test_too_many_features_in_all_name_the_file_that_brings_the_one_too_many(tmp_path):
    for name in "abcd":
        (tmp_path / name).write_bytes(frame(example(**{name: [1]})))
    with pytest.raises(fr.SchemaError, match="/c: the dataset has more columns than the limit"):
        fr.read_tfrecords(tmp_path).with_options(max_columns=2).take_all()


def test_an_option_wins_over_its_variable_and_outlasts_other_options(records, monkeypatch):
    monkeypatch.setenv("FEEDRAIL_MAX_RECORD_BYTES", "1KiB")
    with pytest.raises(fr.DataError, match="limit of 1024"):
        fr.read_tfrecords(records).take_all()
    raised = fr.read_tfrecords(records).with_options(max_record_bytes=4000)
    assert len(pickle.loads(pickle.dumps(raised.with_options(max_columns=5))).take_all()) == 11


def test_input_past_a_limit_can_be_skipped(records):
    dataset = fr.read_tfrecords(records, on_error="skip").with_options(max_record_bytes=1000)
    with pytest.warns(UserWarning, match="max_record_bytes"):
        assert [row["id"] for row in dataset.take_all()] == list(range(10))


def test_limits_reach_whoever_reads_and_decodes(tmp_path, backend, monkeypatch):
    option, make, least = CASES["max_image_pixels-png"]
    images = make(tmp_path / "image")
    with pytest.raises(fr.DataError, match=option):
        images.with_options(max_image_pixels=least - 1).to_arrow()
    monkeypatch.setenv("FEEDRAIL_MAX_RECORD_BYTES", "10")
    with pytest.raises(fr.DataError, match="max_record_bytes"):
        images.to_arrow()


def test_a_state_resumes_under_other_limits(records):
    dataset = fr.read_tfrecords(records).select_columns("id").shuffle(seed=1)
    loader = dataset.iter_batches(batch_size=2)
    batches = iter(loader)
    next(batches)
    other = dataset.with_options(max_record_bytes=4000, max_columns=2).iter_batches(batch_size=2)
    other.load_state_dict(loader.state_dict())
    rest = flat(ids(other))
    assert len(rest) == 9 and rest == flat(ids(batches))


@pytest.mark.parametrize("limit", [{"max_metadata_bytes": 100}, {"max_nesting": 2}])
def test_a_state_past_a_limit_is_refused(limit):
    loader = fr.range(10).iter_batches(batch_size=2)
    next(iter(loader))
    strict = fr.range(10).with_options(**limit).iter_batches(batch_size=2)
    with pytest.raises(fr.UsageError, match=f"the loader state has .*{next(iter(limit))}"):
        strict.load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    "limit", [{"max_columns": 0}, {"max_nesting": 1001}, {"max_line_bytes": "2GiB"}]
)
def test_a_limit_that_cannot_be_honoured_is_refused(limit, monkeypatch):
    ((option, value),) = limit.items()
    with pytest.raises(fr.UsageError, match=f"{option} must be from 1 to"):
        fr.range(1).with_options(**limit)
    monkeypatch.setenv(f"FEEDRAIL_{option.upper()}", str(value))
    with pytest.raises(fr.UsageError, match=f"FEEDRAIL_{option.upper()}"):
        fr.range(1).take_all()
