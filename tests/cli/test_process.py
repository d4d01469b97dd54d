"""The command as a process: its help, its pipes, its signals and its terminal."""

import contextlib
import fcntl
import json
import os
import pty
import shlex
import signal
import struct
import subprocess
import sys
import termios
import threading
from pathlib import Path

import pytest

import feedrail as fr
from feedrail._cli import _parse
from support import eventually, script

FEEDRAIL = [sys.executable, "-m", "feedrail"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def examples_in(text):
    lines = (line.strip() for line in text.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("feedrail ")]


@pytest.mark.parametrize("command", ["inspect", "head", "convert", "profile", "demo"])
def test_help_has_examples_that_the_command_accepts(feedrail, command):
    examples = examples_in(feedrail(command, "--help"))
    assert len(examples) >= 2
    assert all(_parse(example).run.__module__.endswith(command) for example in examples)


def test_the_manuals_examples_are_accepted():
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    assert len([_parse(example) for example in examples_in(page)]) >= 7


@pytest.mark.parametrize(
    "arguments", [["head"], ["hed", "x"], ["head", "x", "-n", "-1"], ["head", "x", "--format", "y"]]
)
def test_a_wrong_argument_is_one_line_that_points_to_the_help(feedrail, arguments):
    assert "--help" in feedrail.refusal(*arguments)


@pytest.mark.parametrize("arguments", [["head", "-n", "99999", "--json"], ["inspect"]])
def test_a_closed_pipe_ends_it_quietly(tmp_path, arguments):
    fr.range(99_999).write_parquet(tmp_path)
    outlet, inlet = os.pipe()
    os.close(outlet)
    done = subprocess.run([*FEEDRAIL, *arguments, tmp_path], stdout=inlet, stderr=subprocess.PIPE)
    os.close(inlet)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_full_disk_is_one_line(tmp_path):
    fr.range(3).write_parquet(tmp_path)
    with open("/dev/full", "w") as full:
        done = subprocess.run([*FEEDRAIL, "head", tmp_path], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)


def test_rows_pass_from_standard_input_to_standard_output(feedrail):
    fr.range(3).write_parquet("in")
    content = next(Path("in").iterdir()).read_bytes()
    done = subprocess.run(
        [*FEEDRAIL, "convert", "-", "-", "--to", "tfrecord"], input=content, **PIPES
    )
    assert (done.returncode, done.stderr, os.listdir()) == (0, b"", ["in"])
    Path("out").write_bytes(done.stdout)
    assert feedrail.json("head", "out") == [{"id": 0}, {"id": 1}, {"id": 2}]


def test_an_error_names_a_pipe_as_it_was_given(feedrail):
    os.mkfifo("my-pipe")
    writer = threading.Thread(target=Path("my-pipe").write_bytes, args=[b""], daemon=True)
    writer.start()
    assert feedrail.refusal("head", "my-pipe") == "feedrail: my-pipe is empty."
    writer.join()


# The command, on a Parquet file whose rows never end.
ENDLESS = """
    import sys, time, feedrail, feedrail._cli
    read = feedrail.read_parquet
    def slowly(batch):
        time.sleep(0.01)
        return batch
    feedrail.read_parquet = lambda path, **_: read(path).repeat(10**9).map_batches(slowly)
    sys.exit(feedrail._cli.main())
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_conversion_is_quiet_and_leaves_the_old_file_alone(feedrail, number):
    fr.range(10).write_parquet("in")
    Path("out.tfrecord").write_text("old")
    command = script(ENDLESS, "convert", "in", "out.tfrecord", "--overwrite")
    with subprocess.Popen(command, **PIPES) as process:
        try:
            assert eventually(lambda: list(Path().glob("_*/_*/*")))
        finally:
            process.send_signal(number)
        assert (*process.communicate(), process.wait()) == (b"", b"", 128 + number)
    assert (sorted(os.listdir()), Path("out.tfrecord").read_text()) == (
        ["in", "out.tfrecord"],
        "old",
    )


@pytest.mark.parametrize(
    ("arguments", "label"),
    [(["convert", "in", "out"], b"writing"), (["profile", "in"], b"training")],
)
def test_a_terminal_gets_a_progress_bar_apart_from_the_results(feedrail, arguments, label):
    fr.range(1000).write_parquet("in")
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    done = subprocess.run(
        [*FEEDRAIL, *arguments, "--json"], stdout=subprocess.PIPE, stderr=terminal
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", 0) as file:
        while piece := file.read(4096):
            shown += piece
    assert label in shown and json.loads(done.stdout)
