"""The command that makes the tables of docs/results.md."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from sacrebleu.metrics import BLEU
from tiny import GENERATED, ROOT, TINY_RUN, write_text

from benchmarks.quality import report
from benchmarks.quality.records import Records
from benchmarks.quality.running import Runner
from benchmarks.quality.significance import bleu_of, paired_gain, sentence_counts
from benchmarks.quality.study import Study
from t2t_sbd.runs.folder import RunFolder

PAIRS = list(itertools.islice(GENERATED.train_pairs(None), 1300))
REFERENCES = [pair[1] for pair in PAIRS[:200]]

STUDY = f"""
page = "page.md"
records = "records.json"
corpora.toy = {{ folder = "toy", source = "en", target = "de", every = 2, vocab_size = 400 }}

[tables.choice]
corpus = "toy"
set = "transformer_cpu"
hparams = "{TINY_RUN}"
flags = {{ train_steps = 200, local_eval_frequency = 100 }}
seeds = [1]
rows = [
  {{ name = "tuned", warm_start_from = "plain", flags.train_steps = 2 }},
  {{ name = "plain", plotted = true }},
]

[tables.final]
corpus = "toy"
set = "transformer_cpu_sbd"
hparams = "{TINY_RUN},model=transformer"
flags = {{ train_steps = 200, local_eval_frequency = 100 }}
seeds = [1]
test = true
rows = [{{ name = "the same run under another set" }}]
"""


def counts(share, seed):
    """Of the references with that share of their words lost."""
    rng = np.random.default_rng(seed)
    lines = [" ".join(w for w in line.split() if rng.random() > share) for line in REFERENCES]
    return sentence_counts(lines, REFERENCES, BLEU()), lines


def cells(page):
    return [line.strip("| ").split(" | ") for line in page.splitlines() if line.startswith("|")]


def test_counts_add_up_to_sacrebleu():
    table, lines = counts(0.2, 0)
    assert bleu_of(table.sum(axis=0)) == sacrebleu.corpus_bleu(lines, [REFERENCES]).score


def test_the_interval_is_that_of_resampling_the_sentences_themselves():
    (better, better_lines), (worse, worse_lines) = counts(0.15, 1), counts(0.2, 2)
    gain, gains = paired_gain([better], [worse]), []
    for rows in np.random.default_rng(0).integers(200, size=(60, 200)):
        references = [[REFERENCES[row] for row in rows]]
        a, b = ([lines[row] for row in rows] for lines in (better_lines, worse_lines))
        gains.append(
            BLEU().corpus_score(a, references).score - BLEU().corpus_score(b, references).score
        )
    assert gain.mean == pytest.approx(np.mean(gains), abs=0.4 * np.std(gains))
    assert gain.high - gain.low == pytest.approx(3.92 * np.std(gains), rel=0.25)
    assert gain.p < 0.05
    assert paired_gain([better], [better]) == (0, 0, 0, 1)


def test_a_gain_that_one_seed_makes_is_not_significant():
    (good, _), (bad, _) = counts(0.05, 1), counts(0.3, 2)
    assert paired_gain([good, good, good], [bad, bad, bad]).p < 0.01
    assert paired_gain([good, bad, bad], [bad, bad, bad]).p > 0.5


def write_corpus():
    Path("toy").mkdir()
    splits = {"train": PAIRS[100:], "dev": PAIRS[:50], "test": PAIRS[50:100]}
    for (split, pairs), (side, language) in itertools.product(
        splits.items(), enumerate(["en", "de"])
    ):
        write_text(f"toy/{split}.{language}", [pair[side] for pair in pairs])
    return splits


def test_a_study_is_run_once_and_reads_the_test_set_only_where_asked():
    splits, here = write_corpus(), Path.cwd()
    Path("study.toml").write_text(STUDY)
    Path("page.md").write_text("Prose.\n<!-- table: final -->\nstale\n<!-- end -->\nMore prose.\n")

    def run(runs):
        flags = [f"--study={here}/study.toml", f"--data={here}", f"--runs={here / runs}"]
        command = [sys.executable, "-m", "benchmarks.quality", *flags]
        return subprocess.run(
            command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    assert run("runs").count("Training") == 2
    assert len(Path("runs/toy.en").read_text().splitlines()) == 600
    (output,) = Path("runs").glob("*.test,*.txt")
    score = sacrebleu.corpus_bleu(output.read_text().splitlines(), [[p[1] for p in splits["test"]]])
    page = Path("page.md").read_text()
    assert score.score > 1 and f"| {score.score:.1f} |" in page
    dev = {row[0]: float(row[6]) for row in cells(page) if row[0] in ("plain", "tuned")}
    assert dev["tuned"] == pytest.approx(dev["plain"], rel=0.2) and dev["plain"] > 1
    assert page.startswith("Prose.\n") and "More prose." in page and "stale" not in page
    assert Path("plots/choice.png").read_bytes().startswith(b"\x89PNG")
    assert run("no-runs") == "" and Path("page.md").read_text() == page

    # A recorded run whose folder stands halfway is trained to its end before it is used again.
    name = output.name.split(".")[0]
    checkpoints = RunFolder(Path("runs", name)).checkpoints
    for checkpoint in checkpoints.ranked():
        if checkpoint.info.update > 100:
            shutil.rmtree(checkpoint.folder)
    records = json.loads(Path("records.json").read_text())
    assert list(records) == ["choice-plain-seed-1", "choice-tuned-seed-1"]
    records[name]["decodings"] = {}
    Path("records.json").write_text(json.dumps(records))
    translations = output.read_text()
    assert run("runs").count("Training") == 1 and output.read_text() == translations


def test_a_run_through_jax_learns_as_the_trainers_own_does():
    write_corpus()
    rows = """rows = [
      { name = "sbd", hparams = "model=transformer_sbd,max_length=16" },
    ]"""
    Path("study.toml").write_text(STUDY[: STUDY.index("rows = [")] + rows)
    work, here = list(Study.read(Path("study.toml")).tables["choice"].work()), Path.cwd()
    own, compiled = (Records(Path(f"{name}.json")) for name in ("own", "compiled"))
    Runner(here, here / "own", own).complete(work)

    runner = Runner(here, here / "compiled", compiled)
    assert runner.through_jax(work, here / "kit") == []
    blocked = "import runpy, sys; sys.modules['tensorflow'] = None; del sys.argv[0]; "
    line = [sys.executable, "-c", blocked + "runpy.run_path(sys.argv[0], run_name='__main__')"]
    subprocess.run([*line, "kit/replay.py", "kit/results"], check=True)
    runner.complete(runner.through_jax(work, here / "kit"))

    run = work[0].run
    ours, theirs = (np.array(records.of(run)["curve"])[:, 2] for records in (own, compiled))
    assert ours[1] < ours[0] and list(theirs) == pytest.approx(list(ours), rel=0.03)
    # TensorFlow's loss of the adopted weights is the one that JAX measured.
    assert theirs[1] == pytest.approx(np.load(f"kit/results/{run.name}.npz")["curve"][1, 1], 0.01)


def test_a_row_is_also_compared_with_the_one_that_trains_as_long():
    rows = """rows = [
      { name = "short", flags.train_steps = 1 },
      { name = "long", flags.train_steps = 2, seeds = [1, 2] },
      { name = "new", flags.train_steps = 3, as_long_as = "long" },
    ]"""
    Path("study.toml").write_text(STUDY[: STUDY.index("rows = [")] + rows)
    study = Study.read(Path("study.toml"))
    table, records, bleu = study.tables["choice"], Records(study.records), {}
    facts = {"updates": 1, "minutes": 1, "dev_loss": 1, "dev_bleu": 1, "curve": []}
    for row, share in zip(table.rows, [0.4, 0.1, 0.2], strict=True):
        decoding = table.compared(row)[0]  # The second seed of "long" has not been run.
        sentences, lines = counts(share, 0)
        bleu[row.name] = sacrebleu.corpus_bleu(lines, [REFERENCES]).score
        records.add_training(decoding.run, facts)
        records.add_counts(decoding, sentences)
        records.add_scores(decoding, {"bleu": bleu[row.name]})
    heads, *_, new = cells(report.markdown(table, records))
    found = dict(zip(heads, new, strict=True))
    assert found["gain (95%)"].startswith(f"{bleu['new'] - bleu['short']:+.1f} (+")
    assert found["gain at equal time (95%)"].startswith(f"{bleu['new'] - bleu['long']:+.1f} (-")


def test_the_results_page_is_what_the_records_give():
    study = Study.read(ROOT / "benchmarks/quality/study.toml")
    assert report.page(study, Records(study.records)) == study.page.read_text("utf-8")
