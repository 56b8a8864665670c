"""From the records to the page: a Markdown table for each table of a study, and its plots."""

import dataclasses
import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.quality.records import Records
from benchmarks.quality.significance import Gain, paired_gain
from benchmarks.quality.study import Row, Study, Table
from t2t_sbd import atomic


def _finished(table: Table, row: Row, records: Records) -> Row:
    """The row with only those of its seeds that have all of the table's columns."""
    columns = (table.decodings(row, split) for split in table.splits)
    lacking = {d.run.seed for column in columns for d in column if not records.scores(d)}
    return dataclasses.replace(row, seeds=[seed for seed in row.seeds if seed not in lacking])


def markdown(table: Table, records: Records) -> str:
    rows = [dict(_cells(table, _finished(table, row, records), records)) for row in table.rows]
    heads = [head for head in max(rows, key=len) if any(row.get(head) for row in rows)]
    lines = [heads, ["---"] * len(heads), *([row.get(head, "") for head in heads] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def page(study: Study, records: Records) -> str:
    """The page with each table between its markers. One that has no markers yet is appended."""
    text = study.page.read_text("utf-8") if study.page.exists() else ""
    for table in study.tables.values():
        start, end = f"<!-- table: {table.name} -->", "<!-- end -->"
        if start not in text:
            text += f"\n{start}{end}\n"
        before, after = re.split(f"(?s){re.escape(start)}.*?{end}", text, maxsplit=1)
        text = f"{before}{start}\n{markdown(table, records)}\n{end}{after}"
    return text


def write(study: Study, records: Records) -> None:
    with atomic.publishing(study.page) as new:
        new.write_text(page(study, records), "utf-8")
    for table in study.tables.values():
        _plot(table, records, study.page.parent / "plots" / f"{table.name}.png")


def _cells(table: Table, row: Row, records: Records) -> Iterator[tuple[str, str]]:
    compared = table.compared(row)

    def scores(key: str, split: str = table.split) -> list[float]:
        return [s[key] for s in map(records.scores, table.decodings(row, split)) if key in s]

    def facts(key: str) -> list[float]:
        return [records.of(decoding.run)[key] for decoding in compared]

    def gain_over(name: str) -> Gain | None:
        if name in ("", row.name):
            return None
        others = table.compared(_finished(table, table.row(name), records))
        counts = ([records.counts(d) for d in side] for side in (compared, others))
        return paired_gain(*counts) if others else None

    yield "system", row.name
    yield "seeds", str(len(compared)) if compared else "not run"
    if not compared:
        yield "paper", row.paper
        return
    yield "updates", _mean(facts("updates"), 0)
    minutes = [sum(records.of(run)["minutes"] for run in d.trainings) for d in compared]
    yield "minutes", _mean([each for each in minutes if each], 1)  # A compiled run has none.
    if not table.test:
        yield "dev loss", _mean(facts("dev_loss"), 3)
        yield "dev, default search", _spread(facts("dev_bleu"))
    yield "dev", _spread(scores("bleu", "dev"))
    if table.test:
        yield "test", _spread(scores("bleu"))

    gain = gain_over(table.rows[0].name)
    yield "gain (95%)", _interval(gain)
    yield "p", f"{gain.p:.3f}" if gain and table.test else ""
    yield "gain at equal time (95%)", _interval(gain_over(row.as_long_as))
    if table.test:
        yield "chrF", _mean(scores("chrf"), 1)
        yield "first, last words", ", ".join(_mean(scores(f"{e}_words"), 1) for e in _ENDS)
    yield "sentences/s", _mean(scores("sentences_per_second"), 0)
    yield "paper", row.paper


_ENDS = ("first", "last")


def _interval(gain: Gain | None) -> str:
    return f"{gain.mean:+.1f} ({gain.low:+.1f}, {gain.high:+.1f})" if gain else ""


def _mean(values: list[float], digits: int) -> str:
    return f"{statistics.mean(values):.{digits}f}" if values else ""


def _spread(values: list[float]) -> str:
    """The mean, and the sample standard deviation."""
    return _mean(values, 1) + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")


def _plot(table: Table, records: Records, path: Path) -> None:
    """Each seed's dev loss by update, and the seeds' mean BLEU by source length."""
    from matplotlib.figure import Figure

    rows = {
        row.name: decodings
        for row in table.rows
        if row.plotted and (decodings := table.compared(_finished(table, row, records)))
    }
    if not rows:
        return
    figure = Figure((12, 3.6), layout="constrained")
    loss, lengths = figure.subplots(1, 2)
    best_loss = float("inf")
    for index, (name, decodings) in enumerate(rows.items()):
        for decoding in decodings:
            updates, _, losses = zip(*records.of(decoding.run)["curve"], strict=True)
            loss.plot(updates, losses, f"C{index}", linewidth=1)
            best_loss = min(best_loss, *losses)
        groups = list(zip(*(records.scores(d)["by_length"] for d in decodings), strict=True))
        labels = [f"{span}\n({sentences})" for (span, sentences, _), *_ in groups]
        means = [statistics.mean(seed[-1] for seed in group) for group in groups]
        lengths.plot(labels, means, f"C{index}", marker="o", label=name.replace("`", ""))
    loss.set(xlabel="update", ylabel="dev loss", ylim=(best_loss - 0.05, best_loss + 0.8))
    lengths.set(xlabel="source length (sentences)", ylabel=f"{table.split} BLEU")
    lengths.legend()
    with atomic.publishing(path) as new:
        figure.savefig(new, dpi=90)
