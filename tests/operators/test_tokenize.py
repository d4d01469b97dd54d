"""`tokenize`, against the libraries' own encoding of one text at a time."""

import itertools
import json
import os
import pickle
import random
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import feedrail as fr
from support import eventually, run_script

TOKENS = pa.list_(pa.int32())
WORDS = ["rail", "feed", "the", "Zürich", "東京", "🚆", "train's", "<s>", "42", "\n", "a\0b"]


def texts(count, most_words=40, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(0, most_words))) for _ in range(count)]


TEXTS = texts(300)


def trained(size=290):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    return tokenizer


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    file = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    trained().save(str(file))
    return file


@pytest.fixture
def tokenizer(saved):
    return Tokenizer.from_file(str(saved))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    file = tmp_path_factory.mktemp("texts") / "texts.parquet"
    table = pa.table({"id": range(len(TEXTS)), "text": TEXTS, "other": TEXTS})
    pq.write_table(table, file, row_group_size=70)
    return file


@pytest.fixture
def source(file):
    return fr.read_parquet(file)


def encoded(tokenizer, some=TEXTS, **options):
    return [None if text is None else tokenizer.encode(text, **options).ids for text in some]


def tokens(ds):
    return ds.to_arrow()["input_ids"].to_pylist()


def of(values, kind=None):
    return fr.from_arrow(pa.table({"text": pa.array(values, kind)}))


def rows(loader):
    return [row for batch in loader for row in batch.to_pylist()]


def batches(ds, size=10):
    return ds.iter_batches(batch_size=size, batch_format="pyarrow", epoch=0)


def test_text_becomes_its_tokens_in_its_place(backend, source, tokenizer):
    ds = source.tokenize("text", tokenizer)
    table = ds.to_arrow()
    assert table.schema == pa.schema({"id": pa.int64(), "input_ids": TOKENS, "other": pa.string()})
    assert table["input_ids"].to_pylist() == encoded(tokenizer)
    assert table["other"].to_pylist() == TEXTS


def test_a_block_that_takes_many_calls_keeps_its_rows_together(tokenizer):
    some = [*texts(100, 3), "rail " * 70_000, None, *texts(200, 600)]
    table = pa.table({"text": some, "id": range(len(some))})
    ds = fr.from_arrow(table).tokenize("text", tokenizer)
    assert ds.to_arrow().to_pydict() == {
        "input_ids": encoded(tokenizer, some),
        "id": list(range(len(some))),
    }
    assert ds.stats().to_dict()["operators"][-1]["blocks"] > 2


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
    ids=str,
)
def test_null_stays_null_and_an_empty_text_has_only_special_tokens(tokenizer, kind, special):
    some = [None, "", "the rail", None, " ", ""]
    found = tokens(of(some, kind).tokenize("text", tokenizer, add_special_tokens=special))
    assert found == encoded(tokenizer, some, add_special_tokens=special)
    assert found[:2] == [None, [0, 1] if special else []]


@pytest.mark.parametrize("values", [[None, None], []])
def test_a_column_without_any_text_has_the_type_of_tokens(tokenizer, values):
    table = of(values).tokenize("text", tokenizer).to_arrow()
    assert table.equals(pa.table({"input_ids": pa.array(values, TOKENS)}))


def test_saved_truncation_and_padding_are_ignored_and_left_as_they_are(source, tokenizer, tmp_path):
    expected = encoded(tokenizer)
    tokenizer.enable_truncation(5)
    tokenizer.enable_padding(length=100)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    before = tokenizer.to_str()
    for given in (tokenizer, tmp_path, str(tmp_path / "tokenizer.json")):
        assert tokens(source.tokenize("text", given)) == expected
    assert tokenizer.to_str() == before


def test_a_later_change_to_the_tokenizer_does_not_reach_the_dataset(source, tokenizer):
    ds, expected = source.tokenize("text", tokenizer), encoded(tokenizer)
    tokenizer.add_tokens(["the rail"])
    assert tokens(ds) == expected != encoded(tokenizer)


def test_max_length_keeps_the_special_tokens(source, tokenizer):
    plain = encoded(tokenizer, add_special_tokens=False)
    found = tokens(source.tokenize("text", tokenizer, max_length=7))
    assert found == [[0, *ids[:5], 1] for ids in plain]
    with pytest.raises(fr.UsageError, match="above the 2 special tokens"):
        source.tokenize("text", tokenizer, max_length=2)


def test_a_tokenizer_of_transformers_gives_what_calling_it_does(source, saved):
    from transformers import PreTrainedTokenizerFast

    for settings in ({}, {"split_special_tokens": True, "truncation_side": "left"}):
        fast = PreTrainedTokenizerFast(tokenizer_file=str(saved), pad_token="</s>", **settings)
        whole, cut = (fast(TEXTS, max_length=n, truncation=bool(n))["input_ids"] for n in (None, 9))
        fast(TEXTS, padding=True, truncation=True, max_length=4)  # It stays in the backend.
        assert tokens(source.tokenize("text", fast)) == whole
        assert tokens(source.tokenize("text", fast, max_length=9)) == cut


def test_a_tokenizer_that_draws_at_random_is_refused(source, tokenizer, tmp_path):
    tokenizer.model.dropout = 0.1
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    unigram = Tokenizer(models.Unigram([("a", -1.0)], 0, False))
    unigram.model.alpha = 0.5
    for given in (tokenizer, tmp_path, unigram):
        with pytest.raises(fr.UsageError, match="draws its tokens at random"):
            source.tokenize("text", given)


def test_what_is_no_tokenizer_gets_a_clear_error(source, tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="not builtin_function_or_method"):
        source.tokenize("text", len)
    with pytest.raises(FileNotFoundError, match="has no tokenizer.json"):
        source.tokenize("text", tmp_path)
    for missing in (tmp_path / "none", str(tmp_path / "none"), "some/tokenizer.json"):
        with pytest.raises(FileNotFoundError, match="no local file or folder"):
            source.tokenize("text", missing)
    (tmp_path / "spiece.model").write_bytes(b"\n\x0e\xff")
    with pytest.raises(fr.DataError, match="spiece.model is no tokenizer.json"):
        source.tokenize("text", tmp_path / "spiece.model")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ImportError, match="pip install tokenizers"):
        source.tokenize("text", tmp_path)


def test_columns_that_do_not_fit_are_refused_before_the_run(source, tokenizer):
    with pytest.raises(fr.SchemaError, match="needs text, but column 'id' is int64"):
        source.tokenize("id", tokenizer).schema()
    with pytest.raises(fr.SchemaError, match="a column 'other' already"):
        source.tokenize("text", tokenizer, name="other").schema()
    assert source.tokenize("text", tokenizer, name="text").schema().field("text").type == TOKENS


def test_text_that_cannot_be_encoded_is_an_error(tokenizer):
    words = Tokenizer(models.WordLevel({"a": 0}, unk_token="?"))
    with pytest.raises(fr.DataError, match="cannot encode a text.*UNK"):
        of(["c"]).tokenize("text", words).to_arrow()


def test_text_that_is_not_utf8_is_shown_with_a_remedy_that_works(tokenizer, tmp_path):
    text = "é".encode() * 30 + b"a\xff!"
    pq.write_table(pa.table({"text": pa.array([text]).view(pa.string())}), tmp_path / "a.parquet")
    broken = fr.read_parquet(tmp_path)
    with pytest.raises(
        fr.DataError, match=r"a\.parquet.*byte 61: 'é{19}a\\xff'. Cast .* to binary"
    ):
        broken.tokenize("text", tokenizer).to_arrow()
    mended = broken.cast({"text": "binary"}).map(
        lambda row: {"text": row["text"].decode(errors="replace")}
    )
    assert mended.tokenize("text", tokenizer).to_arrow().num_rows == 1


def test_a_chat_and_a_pair_of_columns_are_told_to_be_one_text(tokenizer):
    chats = fr.from_items([{"messages": [{"role": "user", "content": "a"}]}])
    with pytest.raises(fr.SchemaError, match="apply_chat_template"):
        chats.tokenize("messages", tokenizer).to_arrow()
    with pytest.raises(TypeError, match="one column"):
        chats.tokenize(["question", "answer"], tokenizer)


def test_the_plan_knows_its_columns_and_rows_without_tokenising(source):
    fails = Tokenizer(models.WordLevel({"a": 0}, unk_token="?"))
    ds = source.tokenize("text", fails)
    assert ds.schema().field("input_ids").type == TOKENS
    assert ds.count() == 300 and len(batches(ds.shard(rank=1, world_size=3))) == 10
    assert ds.select_columns("other").to_arrow()["other"].to_pylist() == TEXTS
    assert "other" not in ds.select_columns("input_ids").explain()


def test_filters_that_follow_see_the_tokens(source, tokenizer):
    ds, expected = source.tokenize("text", tokenizer, name="text"), encoded(tokenizer)
    keep = (pc.list_value_length(pc.field("text")) > 30) & (pc.field("id") >= 100)
    found = ds.filter(expr=keep).to_arrow()["text"].to_pylist()
    assert found == [ids for ids in expected[100:] if len(ids) > 30]


def test_a_state_resumes_on_other_ranks_and_seek_agrees(backend, source, tokenizer):
    def rank(rank, world):
        ds = source.shuffle(seed=1).tokenize("text", tokenizer)
        return batches(ds.shard(rank=rank, world_size=world, streams=4), 12 // world)

    whole, expected = rows(rank(0, 1)), encoded(tokenizer)
    assert len(whole) == 300 and all(row["input_ids"] == expected[row["id"]] for row in whole)
    with rank(0, 2) as first:
        list(itertools.islice(first, 7))
        state = first.state_dict()
    resumed, sought = rank(0, 1), rank(0, 1)
    resumed.load_state_dict(state)
    sought.seek(7)
    assert rows(resumed) == rows(sought) == whole[84:]


def test_a_state_fits_the_same_tokens_however_they_are_given(source, tokenizer, saved, tmp_path):
    def loader(given, **options):
        return batches(source.tokenize("text", given, **options))

    state = loader(tokenizer).state_dict()
    rewritten = json.loads(saved.read_text())
    rewritten["model"]["vocab"] = dict(reversed(rewritten["model"]["vocab"].items()))
    (tmp_path / "tokenizer.json").write_text(json.dumps(rewritten, indent=3))
    tokenizer.enable_truncation(3)
    for same in (saved, tmp_path, tokenizer):
        loader(same).load_state_dict(state)
    for other in (
        loader(trained(280)),
        loader(saved, add_special_tokens=False),
        loader(saved, max_length=50),
    ):
        with pytest.raises(fr.UsageError, match="another plan"):
            other.load_state_dict(state)


def test_the_hash_that_states_hold_never_changes():
    words = Tokenizer(models.WordLevel({"a": 0, "?": 1}, unk_token="?"))
    assert "tokenizer=dd2b2f78" in of(["a"]).tokenize("text", words).explain()


def test_a_pickle_has_the_tokenizer_and_not_its_path(source, tokenizer, tmp_path):
    tokenizer.add_tokens(["the rail"])
    tokenizer.save(str(file := tmp_path / "tokenizer.json"))
    pickled = pickle.dumps(source.tokenize("text", file).tokenize("other", file, name="again"))
    file.unlink()
    table = pickle.loads(pickled).to_arrow()
    assert table["input_ids"].to_pylist() == table["again"].to_pylist() == encoded(tokenizer)


FORKS = """
    import json, os, signal, sys
    import feedrail as fr
    assert "tokenizers" not in sys.modules
    ds = fr.read_parquet(sys.argv[1]).tokenize("text", sys.argv[2])
    expected = ds.to_arrow()
    if (child := os.fork()) == 0:
        signal.alarm(100)
        os._exit(0 if ds.to_arrow().equals(expected) else 1)
    assert os.waitpid(child, 0)[1] == 0
    print(json.dumps(ds.iter_batches(epoch=0).state_dict()))
"""


@pytest.mark.parametrize("setting", [{}, {"TOKENIZERS_PARALLELISM": "true"}], ids=str)
def test_another_process_has_the_same_state_and_may_fork(source, file, saved, setting):
    state = json.loads(run_script(FORKS, file, saved, env=os.environ | setting))
    assert state == source.tokenize("text", saved).iter_batches(epoch=0).state_dict()


def test_many_streams_tokenise_little_beyond_what_is_taken(tokenizer):
    table = pa.table({"text": pa.repeat("the rail " * 200, 64_000)})  # 110 MiB
    ds = fr.from_arrow(table).tokenize("text", tokenizer).shard(rank=0, world_size=32, streams=64)
    with batches(ds, 8) as loader:
        next(iter(loader))
        seen = []

        def has_stopped():
            (step,) = (x for x in loader.stats().to_dict()["operators"] if "tokenize" in x["name"])
            seen.append(step["rows"]["total"])
            return len(seen) > 30 and seen[-30] == seen[-1]

        assert eventually(has_stopped)
    assert 0 < seen[-1] < 2000 / 2
