"""Corpora as people save them give the clean pairs, or a message that names the cause."""

import gzip
import json
import unicodedata
from pathlib import Path
from xml.sax.saxutils import escape

import pytest

from t2t_sbd.data.lines import read_lines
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


def saved(name, content):
    content = content.encode() if isinstance(content, str) else content
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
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
    "a.tmx": tmx([{"DE-de": escape(t), "en-US": escape(s)} for s, t in PAIRS]),
}
SAVINGS = {
    "clean": lambda name, text: (name, text),
    "bom": lambda name, text: (name, "\ufeff" + text),
    "crlf": lambda name, text: (name, text.replace("\n", "\r\n")),
    "no last newline": lambda name, text: (name, text.removesuffix("\n")),
    "decomposed": lambda name, text: (name, unicodedata.normalize("NFD", text)),
    "gzip": lambda name, text: (f"{name}.gz", text),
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
    assert list(read_corpus(path, ["fr", "en"])) == [("Un chien.", "A dog."), ("", "Alone.")]
    with pytest.raises(UserError, match="--languages"):
        list(read_corpus(path))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", b"a\tb\nM\xe4dchen\tc\n", "a.tsv, line 2, is not UTF-8"),
        ("a.tsv", "a\tb\n".encode("utf-16"), "line 1, is not UTF-8"),
        ("a.tsv", "a\tb\na\tb\tc\n", "line 2, has 3 tab-separated columns"),
        ("a.tsv", "a\tb\rc\td\r", "CR alone"),
        ("a.csv", "a,b\n", "line 1, has 1 tab-separated"),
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


def test_a_cut_gzip_file_is_refused():
    Path("a.gz").write_bytes(gzip.compress(b"line\n" * 1000)[:-10])
    with pytest.raises(UserError, match="not a whole gzip file"):
        list(read_lines(Path("a.gz")))
