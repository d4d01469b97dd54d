"""The Chrome trace and the HTML page."""

import itertools
import json
from collections import Counter, defaultdict
from html.parser import HTMLParser

import pytest

import feedrail as fr
from stats.stalls import stalled

HOSTILE = "<script>alert(\"é\" & 'x')</script><img src=x onerror=alert(1)>\\"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = Counter()
        self.attributes = set()
        self.texts = []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def stats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views") / "<script>"
    fr.range(60, override_num_blocks=6).write_parquet(folder)

    def load(stall):
        def slow(batch):
            return stall(batch) if batch["id"][0] == 0 else batch

        slow.__name__ = HOSTILE
        dataset = fr.read_parquet(folder).map_batches(slow, concurrency=2)
        return dataset.iter_batches(batch_size=25, collate_fn=len, finalize_fn=str)

    return stalled(load).stats


def slices(path):
    events = json.loads(path.read_text(encoding="utf-8"))["traceEvents"]
    named = {event["tid"] for event in events if event["name"] == "thread_name"}
    found = [event for event in events if event["ph"] == "X"]
    assert {event["tid"] for event in found} == named
    return found


def test_the_trace_agrees_with_the_figures(stats, tmp_path):
    stats.save_trace(tmp_path / "trace.json")
    seconds = Counter()
    for event in slices(tmp_path / "trace.json"):
        seconds[event["name"]] += event["dur"] / 1e6
    figures = stats.to_dict()
    expected = {each["name"]: each["wall_s"]["total"] for each in figures["operators"]}
    expected |= {stage: work["total"] for stage, work in figures["iterator"]["work_s"].items()}
    expected["wait"] = figures["iterator"]["blocked_s"]
    assert seconds == pytest.approx({name: time for name, time in expected.items() if time})
    assert f"map_batches({HOSTILE})" in seconds


def test_slices_of_one_thread_do_not_overlap(stats, tmp_path):
    """Perfetto drops those that do, unless they nest."""
    stats.save_trace(str(tmp_path / "trace.json"))
    threads = defaultdict(list)
    for event in slices(tmp_path / "trace.json"):
        assert min(event["ts"], event["dur"]) >= 0
        threads[event["pid"], event["tid"]].append(event)
    for events in threads.values():
        for first, second in itertools.pairwise(events):
            assert first["ts"] + first["dur"] <= second["ts"] + 1e-4


def test_the_page_is_self_contained_and_shows_names_as_text(stats, tmp_path):
    stats.save_html(tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert not page.tags.keys() & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert "url(" not in "".join(page.texts)
    bottleneck = stats.to_dict()["bottleneck"]
    assert bottleneck["name"] == f"map_batches({HOSTILE})"
    assert {bottleneck["name"], bottleneck["finding"], bottleneck["remedy"]} <= set(page.texts)
    assert page.tags["svg"] == 7  # two operators, four stages and the loop


def test_views_of_a_long_run_stay_small_and_keep_both_ends(tmp_path):
    dataset = fr.range(150_000)
    for number, _ in enumerate(dataset.iter_batches(batch_size=1)):
        if number == 149_000:
            late = dataset.stats().to_dict()["iterator"]["total_s"]
    stats = dataset.stats()
    stats.save_trace(tmp_path / "trace.json")
    stats.save_html(tmp_path / "page.html")
    events = slices(tmp_path / "trace.json")
    loop = stats.to_dict()["iterator"]
    assert loop["batches"] == 150_000
    assert len(events) < 33_000
    assert [event["name"] for event in events].count("not recorded") == 1
    assert min(event["ts"] for event in events) == 0
    assert max(event["ts"] for event in events) / 1e6 > late
    assert (tmp_path / "page.html").stat().st_size < 300_000
    assert any("not kept" in text for text in Page(tmp_path / "page.html").texts)
