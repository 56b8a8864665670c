"""The time and memory that each format's reader takes, at 100,000 and 1,000,000 pairs.

    python -m benchmarks.formats [NAME ...] [--prepare]

Each file is read in a process of its own, without TensorFlow. The ratio is to the CPU time of the
same pairs as two plain files. With --prepare, that process is t2t-sbd-datagen, and the time is its
whole. It needs the extra test.
"""

import argparse
import csv
import functools
import io
import json
import re
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks.process import measure, ours
from t2t_sbd.data.compression import writing_bytes
from t2t_sbd.data.lines import write_lines
from t2t_sbd.data.pair_files import read_corpus
from t2t_sbd.data.problem import Pair
from t2t_sbd.data.sentence_files import read_pairs

ITSELF = [sys.executable, "-m", "benchmarks.formats"]
Pairs = Iterable[Pair]
quoted = functools.partial(json.dumps, ensure_ascii=False)


def make_pairs(count: int) -> Iterator[Pair]:
    for n in range(count):
        yield (
            f'Close valve {n}, then wait until the "ready" light of pump {n % 97} is green.',
            f"Schließen Sie Ventil {n} und warten Sie, bis Pumpe {n % 97} grün leuchtet.",
        )


def templated(
    row: str, start: str = "", end: str = "", spell: Callable[[str], str] = escape
) -> Callable[[Path, Pairs], None]:
    def write(path: Path, pairs: Pairs) -> None:
        with writing_bytes(path, path) as stream, io.TextIOWrapper(stream, "utf-8") as text:
            text.write(start)
            text.writelines(row % (spell(source), spell(target)) for source, target in pairs)
            text.write(end)

    return write


def write_plain(path: Path, pairs: Pairs) -> None:
    for suffix, side in zip((".en", ".de"), zip(*pairs, strict=True), strict=True):
        write_lines(path.with_suffix(suffix), side)


def write_csv(path: Path, pairs: Pairs) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(pairs)


def write_parquet(path: Path, pairs: Pairs) -> None:
    import pyarrow.parquet

    records = [{"translation": {"en": source, "de": target}} for source, target in pairs]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)


def write_xlsx(path: Path, pairs: Pairs) -> None:
    """Put the rows into an empty workbook's sheet directly, since openpyxl would take minutes."""
    import openpyxl

    openpyxl.Workbook().save(empty := io.BytesIO())
    sheet, cell = "xl/worksheets/sheet1.xml", '<c t="inlineStr"><is><t>%s</t></is></c>'
    with zipfile.ZipFile(empty) as old, zipfile.ZipFile(path, "w") as new:
        for name in set(old.namelist()) - {sheet}:
            new.writestr(name, old.read(name))
        start, end = re.split("<sheetData ?/>|<sheetData></sheetData>", old.read(sheet).decode())
        write = templated(f"<row>{cell * 2}</row>", f"{start}<sheetData>", f"</sheetData>{end}")
        write(path.with_name("sheet"), pairs)
        new.write(path.with_name("sheet"), sheet)


TSV = templated("%s\t%s\n", spell=str)
WRITERS = {
    "plain.en": write_plain,
    **dict.fromkeys(["a.tsv", "a.tsv.gz", "a.tsv.zst", "a.tsv.zip"], TSV),
    "a.csv": write_csv,
    "a.jsonl": templated('{"translation": {"en": %s, "de": %s}}\n', spell=quoted),
    "a.parquet": write_parquet,
    "a.xlsx": write_xlsx,
    "a.tmx": templated(
        '<tu><tuv xml:lang="en"><seg>%s</seg></tuv><tuv xml:lang="de"><seg>%s</seg></tuv></tu>\n',
        '<tmx><header srclang="en"/><body>',
        "</body></tmx>",
    ),
    "a.xlf": templated(
        "<trans-unit><source>%s</source><target>%s</target></trans-unit>\n",
        '<xliff><file source-language="en" target-language="de"><body>',
        "</body></file></xliff>",
    ),
    "a.po": templated("msgid %s\nmsgstr %s\n\n", spell=quoted),
    "wmt.xml": templated(
        '<doc><src lang="en"><seg>%s</seg></src><ref lang="de"><seg>%s</seg></ref></doc>\n',
        "<dataset>",
        "</dataset>",
    ),
}


def read(path: Path) -> None:
    """Print the number of pairs and the CPU time of reading them."""
    start = time.process_time()
    if path.suffix == ".en":
        pairs = read_pairs(path, path.with_suffix(".de"))
    else:
        pairs = read_corpus(path, ("en", "de") * (path.suffix in (".jsonl", ".parquet")))
    print(sum(map(all, pairs)), time.process_time() - start)


def _read_apart(path: Path) -> tuple[float, float, float]:
    done = measure([*ITSELF, "--read", path])
    found, seconds = map(float, done.output.split())
    return found, seconds, done.peak_gib


def _prepare(path: Path) -> tuple[float, float, float]:
    flags: dict[str, object] = {"corpus": path}
    if path.suffix == ".en":
        flags = {"source": path, "target": path.with_suffix(".de")}
    elif path.suffix in (".jsonl", ".parquet"):
        flags["languages"] = "en,de"
    done = measure(ours("datagen", **flags, data_dir=path.with_name("data")))
    manifest = json.loads(Path(done.output.splitlines()[-1], "manifest.json").read_bytes())
    found = sum(manifest["length_counts"]) + manifest["dropped"]["held out"]
    return found, done.seconds, done.peak_gib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"Default: {', '.join(WRITERS)}.")
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--write", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.write:  # Apart, too: a process starts with its parent's peak memory.
        path, count = Path(given.write[0]), int(given.write[1])
        return WRITERS[path.name](path, make_pairs(count))
    if given.read:
        return read(given.read)
    print("| file | pairs | seconds | ratio | peak, MiB |\n|---|---|---|---|---|")
    plain: dict[int, float] = {}
    for name in dict.fromkeys(["plain.en", *(given.names or WRITERS)]):
        for count in (100_000, 1_000_000):
            with tempfile.TemporaryDirectory() as scratch:
                measure([*ITSELF, "--write", Path(scratch, name), count])
                timed = _prepare if given.prepare else _read_apart
                found, seconds, peak = timed(Path(scratch, name))
            assert found == count, f"{name} gave {found} pairs"
            ratio = seconds / plain.setdefault(count, seconds)
            print(
                f"| {name} | {count:,} | {seconds:.2f} | {ratio:.1f} | {peak * 1024:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
