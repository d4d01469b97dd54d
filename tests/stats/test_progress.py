"""Progress bars show on a terminal, and cost nothing elsewhere."""

import contextlib
import os
import pty
import subprocess
import sys
import termios
import threading

import pytest

import feedrail as fr
from support import eventually

SCRIPT = """
import sys, tempfile
import feedrail as fr

ds = fr.range(1000, override_num_blocks=4){options}
for _ in ds.iter_batches(batch_size=100):
    pass
ds.filter(lambda row: True).count()
ds.materialize()
with tempfile.TemporaryDirectory() as folder:
    ds.write_parquet(folder)
half_read = iter(ds.iter_batches())
next(half_read)
print("tqdm" in sys.modules)
"""


def stderr_of(*, terminal, options="", **variables):
    """Also checks that the script ends well, and imports tqdm only if it shows something."""
    reader, writer = pty.openpty() if terminal else os.pipe()
    if terminal:
        termios.tcsetwinsize(writer, (24, 100))
    env = {k: v for k, v in os.environ.items() if k not in ("FEEDRAIL_PROGRESS", "RANK")}
    command = [sys.executable, "-c", SCRIPT.format(options=options)]
    with subprocess.Popen(
        command, env=env | variables, stdout=subprocess.PIPE, stderr=writer, text=True
    ) as process:
        os.close(writer)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal ends
            while data := os.read(reader, 4096):
                shown += data
        os.close(reader)
        assert process.stdout.read() == f"{bool(shown)}\n", shown
    assert process.returncode == 0
    return shown.decode()


def test_a_terminal_gets_a_bar_for_every_kind_of_run():
    shown = stderr_of(terminal=True)
    for expected in ("loading: 100%", "10/10", "waiting", "materializing: 100%", "writing: 100%"):
        assert expected in shown
    assert "counting: 1.00k rows" in shown


@pytest.mark.parametrize(
    "case",
    [
        {"terminal": False},
        {"terminal": True, "FEEDRAIL_PROGRESS": "0"},
        {"terminal": True, "RANK": "1"},
        {"terminal": True, "FEEDRAIL_PROGRESS": "1", "options": ".with_options(progress=False)"},
    ],
)
def test_elsewhere_there_is_silence(case):
    assert stderr_of(**case) == ""


def test_bars_can_be_asked_for_without_a_terminal(capsys, monkeypatch):
    fr.range(10).with_options(progress=True).materialize()
    assert "materializing" in capsys.readouterr().err
    monkeypatch.setenv("FEEDRAIL_PROGRESS", "true")
    fr.range(10).materialize()
    assert "materializing" in capsys.readouterr().err
    fr.range(10).take(1)
    assert capsys.readouterr().err == ""


def test_a_bar_moves_while_the_loop_is_busy(capsys):
    with fr.range(3).with_options(progress=True).iter_batches(batch_size=1) as loader:
        batches = iter(loader)
        next(batches)
        assert eventually(lambda: "1/3" in capsys.readouterr().err)
        next(batches)
        assert eventually(lambda: "2/3" in capsys.readouterr().err)


def test_a_bar_ends_with_its_loader():
    with fr.range(1000).with_options(progress=True).iter_batches(batch_size=1) as loader:
        batches = iter(loader)
        next(batches)
        threads = [each for each in threading.enumerate() if each.name == "feedrail-progress"]
    assert threads
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("FEEDRAIL_PROGRESS", "maybe")
    with pytest.raises(ValueError, match="FEEDRAIL_PROGRESS must be"):
        list(fr.range(10).iter_batches())
