"""A file is UTF-8, or what its byte-order mark or `encoding=` says."""

import gzip

import pytest

import feedrail as fr

READERS = {
    "csv": (fr.read_csv, "text\n", "{}\n"),
    "json": (fr.read_json, "", '{{"text": "{}"}}\n'),
    "text": (fr.read_text, "", "{}\n"),
}


def text_of(form, words):
    _, header, line = READERS[form]
    return header + "".join(map(line.format, words))


def words_in(form, path, **options):
    return READERS[form][0](path, **options).to_arrow()["text"].to_pylist()


@pytest.mark.parametrize("form", READERS)
@pytest.mark.parametrize(
    "encoding,word",
    [
        ("cp1252", "Zoë"),
        ("cp1250", "Gdańsk"),
        ("cp1251", "Москва"),
        ("shift_jis", "とうきょう"),
        ("gbk", "北京"),
        ("utf-16-le", "a"),
        ("utf-16-be", "Köln"),
        ("utf-16-le", "достопримечательность" * 3),
        ("utf-32-le", "a"),
    ],
)
def test_another_encoding_is_an_error_until_it_is_named(form, encoding, word, save):
    path = save(text_of(form, [word]).encode(encoding))
    with pytest.raises(fr.DataError, match="encoding="):
        words_in(form, path)
    assert words_in(form, path, encoding=encoding) == [word]


@pytest.mark.parametrize("form", READERS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_bad_byte_deep_in_a_file_is_an_error_that_costs_its_row(form, pack, save):
    words = ["plain"] * 50_000
    path = save(pack(text_of(form, [*words, "Zoë", "last"]).encode("cp1252")))
    with pytest.raises(fr.DataError, match=r"line 5000\d: .*Zo\\xEB.* is not UTF-8.*encoding="):
        words_in(form, path)
    with pytest.warns(UserWarning, match="encoding="):
        assert words_in(form, path, on_error="skip") == [*words, "last"]


def test_a_bad_byte_in_the_header_is_an_error(save):
    with pytest.raises(fr.DataError, match="the header.*encoding="):
        fr.read_csv(save("€,n\n1,2\n".encode("cp1252"))).columns()


@pytest.mark.parametrize("marked", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_mark_outranks_the_argument(marked, save):
    assert words_in("text", save("Zoë\n".encode(marked)), encoding="cp1252") == ["Zoë"]


def test_the_order_of_bytes_is_not_guessed(save):
    with pytest.raises(fr.DataError, match='no byte-order mark.*encoding="UTF-16LE"'):
        words_in("text", save("word\n".encode("utf-16-be")), encoding="utf-16")


@pytest.mark.parametrize("form", READERS)
def test_a_single_byte_file_is_cut_if_it_may_be(form, save):
    words = [f"Łódź {i}" for i in range(500)]
    path = save(text_of(form, words).encode("cp1250"))
    for splittable, blocks in [(False, 1), (True, 7)]:
        ds = READERS[form][0](path, encoding="cp1250", splittable=splittable, override_num_blocks=7)
        assert ds.to_arrow()["text"].to_pylist() == words
        assert len(list(ds.iter_batches(batch_size=None))) == blocks


@pytest.mark.parametrize("encoding", ["shift_jis", "utf-16-le", "iso2022_jp", "cp500"])
def test_an_encoding_whose_bytes_may_hide_line_ends_is_not_cut(encoding, save):
    with pytest.raises(ValueError, match="splittable needs"):
        words_in("text", save("a\n".encode(encoding)), encoding=encoding, splittable=True)


def test_a_byte_that_the_encoding_lacks_is_an_error(save):
    for splittable in (False, True):
        with pytest.raises(fr.DataError, match="line 2: .*not valid CP1252"):
            words_in("text", save(b"a\n\x81\n"), encoding="cp1252", splittable=splittable)
