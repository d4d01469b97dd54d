import json
import statistics

import pytest

from feedrail._cli import bench, main

SMALL = ["bench", "startup", "--workers", "3", "--measurements", "2"]


def test_results_are_saved_after_each_measurement_and_shown_as_a_table(
    tmp_path, monkeypatch, capsys
):
    output = tmp_path / "new" / "results.json"
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(output))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    saved, run_job = [], bench._run_job

    def watched(*arguments):
        for seconds in run_job(*arguments):
            yield seconds
            entries = json.loads(output.read_text()).values()
            saved.append(sum(len(e["measurements"]) for e in entries if isinstance(e, dict)))

    monkeypatch.setattr(bench, "_run_job", watched)
    assert main([*SMALL, "--only", "tasks", "no_import", "no_runtime_env"]) == 0

    assert saved == [1, 2, 3, 4]
    results, table = json.loads(output.read_text()), capsys.readouterr().out
    metrics, skipped = results.pop("perf_metrics"), results.pop("skipped")
    assert list(results) == [f"tasks-{t}-no_import-no_gpu-no_runtime_env" for t in ("cold", "warm")]
    for (name, entry), metric in zip(results.items(), metrics, strict=True):
        assert entry["p50"] == statistics.median(entry["measurements"]) > 0
        assert metric == {
            "perf_metric_name": f"p50.{name}",
            "perf_metric_value": entry["p50"],
            "perf_metric_type": "LATENCY",
        }
        assert name in table
    assert [entry["reason"] for entry in skipped] == ["no GPU"] * 2
    assert table.count("skipped: no GPU") == 2


def test_actors_with_torch_gpus_and_an_environment(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    labels = ["actors", "warm", "import_torch", "with_gpu", "with_runtime_env"]
    assert main([*SMALL, "--json", "--only", *labels]) == 0
    assert len(json.loads(capsys.readouterr().out)["-".join(labels)]["measurements"]) == 2


@pytest.mark.parametrize(
    "options",
    [["--workers", "0"], ["--cpus", "1e6"], ["--gpus", "-1"], ["--only", "cold", "warm"]],
)
def test_a_bad_option_gets_one_line(capsys, options):
    assert main(["bench", "startup", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert options[0] in line
