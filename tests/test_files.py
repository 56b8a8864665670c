"""What the commands do to the files around them, and with odd ones."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import GENERATED, ROOT, TINY_RUN, isolated, write_corpus, write_text

from t2t_sbd import atomic

PAIRS = GENERATED.train_pairs(None)[:40]


def launcher(name, **flags):
    arguments = [f"--{key}={value}" for key, value in flags.items()]
    return [sys.executable, str(ROOT / f"bin/t2t-sbd-{name}"), *arguments]


def test_only_abandoned_staging_folders_of_ours_are_removed(command):
    theirs = [Path(folder, ".partial-download") for folder in ("run", "data")]
    for folder in theirs:
        folder.mkdir(parents=True)
    flags = {"hparams": f"transformer_cpu,{TINY_RUN}", "train_steps": 1, **write_corpus(PAIRS)}
    with atomic.publishing(Path("run/test.out")) as new:  # as a running decoder does
        new.write_text("hours of work")
        command("trainer", **flags, output_dir="run", data_dir="data", check=True)
    assert Path("run/test.out").read_text() == "hours of work"
    assert all(folder.is_dir() for folder in theirs)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_decoder_leaves_nothing_for_long(number, sbd_run):
    line = launcher("decoder", output_dir=sbd_run, decode_to_file="out")
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline().startswith(b"Using")
        assert len(list(Path().iterdir())) == 1
        process.send_signal(number)
        process.wait()
    if number == signal.SIGKILL:
        atomic.write_json(Path("next"), 1)
        Path("next").unlink()
    assert list(Path().iterdir()) == []


def test_a_private_output_stays_private_and_a_tilde_may_begin_a_name(command, sbd_run):
    write_text("out", ["earlier"]).chmod(0o600)
    write_text("~in.txt", [PAIRS[0][0]])
    command(
        "decoder", output_dir=sbd_run, decode_from_file="~in.txt", decode_to_file="out", check=True
    )
    assert Path("out").stat().st_mode & 0o777 == 0o600
    assert Path("out").read_text() not in ("earlier\n", "\n")


@pytest.mark.parametrize("content", ["[1, 2]", '{"name": "web app"}', "<xml/>"])
def test_another_tools_manifest_in_the_data_dir_is_passed_over(command, content):
    Path("data/app-0123456789").mkdir(parents=True)
    Path("data/app-0123456789/manifest.json").write_text(content)
    assert "text-" in command("datagen", **write_corpus(PAIRS), data_dir="data", check=True).out


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_corpus_file_need_not_be_named_in_utf8(command):
    path = write_text("M\udce4rz.tsv", ["\t".join(pair) for pair in PAIRS])
    first, second = (command("datagen", corpus=path, check=True) for _ in range(2))
    assert first.out == second.out and "Preparing" not in second.err


@pytest.mark.parametrize(("redirection", "cause"), [(">&-", "closed"), (">/dev/full", "No space")])
def test_an_output_that_cannot_be_written_is_an_error(redirection, cause):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    line = launcher("bleu", translation=write_text("a", ["x"]), reference="a")
    done = subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *line], capture_output=True)
    (said,) = done.stderr.decode().splitlines()
    assert done.returncode == 1 and cause in said


FILLING_DISK = """
import contextlib, io, pathlib, subprocess, sys
from t2t_sbd.cli import exporter, trainer
run, data = sys.argv[1:]
flags = [f"--hparams={HPARAMS}", f"--data_dir={data}", "--train_steps=1", "--eval_steps=1"]
commands = {
    trainer: ([*flags, "--output_dir=disk/run"], range(16, 96, 8)),
    exporter: ([f"--output_dir={run}", "--export_dir=disk/export"], (16, 300, 600)),
}
pathlib.Path("disk").mkdir()
for command, (arguments, sizes) in commands.items():
    for size in sizes:
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}k", "none", "disk"], check=True)
        with contextlib.redirect_stderr(io.StringIO()) as said:
            status = command.main(arguments)
        print(status, said.getvalue().splitlines()[-1], *pathlib.Path("disk").rglob(".partial*"))
"""


def test_a_disk_that_fills_up_at_any_point_gives_one_line(sbd_run, data_dir):
    script = f"HPARAMS = 'transformer_cpu,{TINY_RUN}'" + FILLING_DISK
    line = [*isolated("--mount"), sys.executable, "-c", script, sbd_run, data_dir]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr[-3000:]
    for said in done.stdout.splitlines():
        assert said.startswith("1 Error: ") and "No space left" in said and ".partial" not in said
    assert len(done.stdout.splitlines()) == 13


def test_a_staging_folder_that_is_not_locked_yet_is_left_to_its_writer():
    young, old = (Path(f".partial-t2t-sbd-{name}") for name in ("young", "old"))
    young.mkdir()
    old.mkdir()
    os.utime(old, (0, 0))
    atomic.write_json(Path("other"), 1)
    assert young.exists() and not old.exists()
