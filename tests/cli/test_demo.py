"""`feedrail demo`."""

from feedrail._cli import main


def test_the_demo_reports_each_operator_the_loop_and_the_kernels(capsys):
    assert main(["demo"]) == 0
    report = capsys.readouterr().out
    for expected in ("read_tfrecords", "map_batches(normalize)", "10,000", "blocked", "Kernels: "):
        assert expected in report
