"""Corpora as people save them give the clean pairs, or a message that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import unicodedata
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import pytest

from t2t_sbd.data.compression import writing_bytes, zstd
from t2t_sbd.data.lines import MAX_RECORD_BYTES, read_lines
from t2t_sbd.data.pair_files import read_corpus
from t2t_sbd.data.sentence_files import read_pairs, read_sentences
from t2t_sbd.errors import UserError

PAIRS = [
    ('"Stop," he said', "„Halt“, sagte er"),
    ("R&D <b> costs", "F&E <b> kostet"),
    ("one\x85two\u2028three", "eins zwei drei"),
    ("他说", "Anh ấy nói"),
]
ENGLISH = [pair[0] for pair in PAIRS]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstd.compress}


def saved(name, content):
    content = content.encode() if isinstance(content, str) else content
    Path(name).write_bytes(PACKERS.get(Path(name).suffix, bytes)(content))
    return Path(name)


def tmx(units, srclang="en"):
    body = "".join(
        "<tu>"
        + "".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items())
        + "</tu>\n"
        for unit in units
    )
    return f'<?xml version="1.0"?>\n<tmx><header srclang="{srclang}"/><body>{body}</body></tmx>\n'


SEGMENTS = "".join(f'<seg id="{i}"> {escape(text)} </seg>\n' for i, text in enumerate(ENGLISH))
ONE_SIDE = {
    "a.en": "".join(f"{text}\n" for text in ENGLISH),
    "a.sgm": f'<srcset>\n<doc docid="A & B">\n<p>\n{SEGMENTS}</p>\n</doc>\n</srcset>\n',
    "a.en.xml": f"<mteval><refset><doc><title>No</title>\n{SEGMENTS}</doc></refset></mteval>\n",
    "train.tags.en-de.en": (
        f"<url>http://x</url>\n<speaker>X</speaker>\n<title>{ENGLISH[0]}</title>\n"
        + "".join(f"{escape(text)}\n" for text in ENGLISH[1:])
        + '<reviewer href="x">Y</reviewer>\n'
    ),
}
BOTH_SIDES = {
    "a.tsv": "".join(f"{s}\t{t}\n" for s, t in PAIRS),
    "header.tsv": "id\tTarget\tSource\n" + "".join(f"1\t{t}\t{s}\n" for s, t in PAIRS),
    "spare column.txt": "".join(f"{s}\t{t}\t\n" for s, t in PAIRS),
    "a.jsonl": "".join(
        json.dumps({"id": 1, "target": t, "source": s}, ensure_ascii=False) + "\n" for s, t in PAIRS
    ),
    "languages.tsv": "id\tEnglish\tdeu_Latn\n" + "".join(f"1\t{s}\t{t}\n" for s, t in PAIRS),
    "tabs.csv": "".join(f"{s}\t{t}\n" for s, t in PAIRS),
    "a.po": "".join(
        f"msgid {json.dumps(s, ensure_ascii=False)}\nmsgstr {json.dumps(t, ensure_ascii=False)}\n"
        for s, t in PAIRS
    ),
    "a.tmx": tmx([{"DE-de": escape(t), "en-US": escape(s)} for s, t in PAIRS]),
}
SAVINGS = {
    "clean": lambda name, text: (name, text),
    "bom": lambda name, text: (name, "\ufeff" + text),
    "crlf": lambda name, text: (name, text.replace("\n", "\r\n")),
    "no last newline": lambda name, text: (name, text.removesuffix("\n")),
    "decomposed": lambda name, text: (name, unicodedata.normalize("NFD", text)),
    **{suffix: lambda name, text, end=suffix: (name + end, text) for suffix in PACKERS},
    "zip": lambda name, text: (
        f"{name}.zip",
        zipped({f"in/{name}": text, f"__MACOSX/._{name}": ""}),
    ),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_format_however_saved(saving):
    for name, text in ONE_SIDE.items():
        assert list(read_sentences(saved(*SAVINGS[saving](name, text)))) == ENGLISH, name
    for name, text in BOTH_SIDES.items():
        assert list(read_corpus(saved(*SAVINGS[saving](name, text)))) == PAIRS, name


def test_only_lf_ends_a_line():
    text = "a\rb\x85c\u2028d\fe\vf\x1cg"
    assert list(read_lines(saved("a", f"{text}\nnext\n"))) == [text, "next"]


def test_real_files_stay_in_step(shared):
    news = shared / "data/wmt-en-de"
    assert len(list(read_pairs(*sorted(news.glob("other-years/newstest2009.*"))))) == 2525
    german = list(read_sentences(news / "sgm/newstest2014-deen-ref.de.sgm"))
    assert german == [line.strip() for line in read_lines(news / "newstest2014.de")]


def test_unequal_files_are_refused_with_both_counts_unless_the_rest_is_blank():
    with pytest.raises(UserError, match="a has 3 lines but b has 2 lines"):
        list(read_pairs(saved("a", "1\n2\n3\n"), saved("b", "1\n2\n")))
    assert list(read_pairs(saved("a", "1\n\n \n"), saved("b", "2\n"))) == [("1", "2")]


def test_tmx_languages_and_inline_codes():
    unit = {
        "en": "A <bpt>{b}</bpt><hi>dog</hi><ept>{/b}</ept>.",
        "de": "Ein Hund.",
        "fr": "Un chien.",
    }
    path = saved("a.tmx", tmx([unit, {"en": "Alone."}]))
    assert list(read_corpus(path, ["fr", "en"])) == [("Un chien.", "A {b}dog{/b}."), ("", "Alone.")]
    with pytest.raises(UserError, match="--languages"):
        list(read_corpus(path))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", b"a\tb\nM\xe4dchen\tc\n", "a.tsv, line 2, is not UTF-8"),
        ("a.tsv", "a\tb\n".encode("utf-16"), "line 1, is not UTF-8"),
        ("a.tsv", "a\tb\na\tb\tc\n", "line 2, has 3 tab-separated columns"),
        ("a.tsv", "a\tb\rc\td\r", "CR alone"),
        ("a.txt", "a,b\n", "line 1, has 1 tab-separated"),
        ("a.jsonl", '{"source": "a", "target": "b"}\n{"source": "a"}\n', "line 2"),
        ("a.jsonl", '{"source": 1, "target": "b"}\n', "line 1"),
        ("a.jsonl", '{"source": "\\ud800", "target": "b"}\n', "line 1"),
        ("a.tmx", tmx([{"en": "a & b"}]), "line 2"),
        ("a.tmx", tmx([{"en": "a", "de": "b"}], "*all*"), "--languages"),
    ],
)
def test_bad_corpora_are_refused_by_line(name, content, message):
    with pytest.raises(UserError, match=message):
        list(read_corpus(saved(name, content)))


@pytest.mark.parametrize(
    ("content", "message"),
    [("plain\n", "no <seg>"), ('<seg id="1">a\n<seg id="2">b</seg>\n', "line 1: a <seg> is never")],
)
def test_bad_markup_is_refused(content, message):
    with pytest.raises(UserError, match=message):
        list(read_sentences(saved("a.sgm", content)))


def test_comments_are_no_segments_and_cdata_is_text():
    text = "<!--<seg>b</seg>--><seg>a <![CDATA[<b> &amp; </seg>]]><!--x--></seg><seg><!--</seg>"
    assert list(read_sentences(saved("a.sgm", text))) == ["a <b> &amp; </seg>", "<!--"]


@pytest.mark.parametrize("suffix", [*PACKERS, ".zip"])
def test_what_is_written_compressed_is_read_back_unless_it_is_damaged(suffix):
    path = Path(f"a.txt{suffix}")
    with writing_bytes(path, path) as stream:
        stream.write(b"line\n" * 1000)
    assert list(read_lines(path)) == ["line"] * 1000
    for content in (path.read_bytes()[:-10], b"never compressed\n"):
        path.write_bytes(content)
        with pytest.raises(UserError, match=r"is not a whole \w+ file"):
            list(read_lines(path))


def test_an_archive_of_several_files_is_refused():
    with pytest.raises(UserError, match=r"2 files, not one: a\.en, a\.de"):
        list(read_corpus(saved("a.zip", zipped({"a.en": "", "README": "", "a.de": ""}))))
    with pytest.raises(UserError, match="tar archive"):
        list(read_corpus(saved("a.tar.gz", "")))


def test_a_line_past_the_limit_is_refused():
    line = "x" * (MAX_RECORD_BYTES - 1)
    assert list(read_lines(saved("a", f"{line}\n"))) == [line]
    with pytest.raises(UserError, match="line 2, is over the limit of 10,000,000 bytes"):
        list(read_lines(saved("a", f"x\n{line}x\n")))
