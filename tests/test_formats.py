"""Each format's own features: tables, records, translation memories and WMT's XML."""

import csv
import json
import logging
import sys
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import sacrebleu
from test_corpus_files import saved, tmx
from tiny import write_text

from t2t_sbd.cli import streams
from t2t_sbd.data.files_problem import FilesProblem
from t2t_sbd.data.formats import xml_units
from t2t_sbd.data.lines import MAX_RECORD_BYTES
from t2t_sbd.data.pair_files import read_corpus, read_tsv
from t2t_sbd.data.sentence_files import read_pairs
from t2t_sbd.errors import UserError

PAIRS = [
    ("Wait, then go; quickly.", "Warte, dann geh; schnell."),
    ('Say "no".', 'Sag "nein".'),
    ("Two\nlines", "Zwei\nZeilen"),
    ("Green", "Grün"),
]
BACKWARDS = [pair[::-1] for pair in PAIRS]


def read(name, content=None, languages="", columns=""):
    path = Path(name) if content is None else saved(name, content)
    return list(read_corpus(path, languages.split(), columns.split()))


def table(name, rows, **dialect):
    with Path(name).open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream, **dialect).writerows(rows)
    return name


@pytest.fixture
def said(monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("t2t_sbd"), "handlers", [caplog.handler])
    return caplog


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("name", "separator"), [*(("a.csv", s) for s in ",;\t"), ("a.tsv", "\t")])
def test_a_spreadsheets_quoting_is_undone(name, separator, quoting):
    for above in ([], [("Source", "Target")], [("Manual", ""), ("en-US", "de_DE")]):
        assert read(table(name, above + PAIRS, delimiter=separator, quoting=quoting)) == PAIRS


def test_quotes_of_speech_stay():
    pairs = [('"Go."', '"Geh."'), ('"No', "Nein"), ('way."', 'nie."'), ("Yes", "Ja")]
    assert read("a.tsv", "".join(f"{s}\t{t}\n" for s, t in pairs)) == pairs


def test_columns_by_number_name_or_language():
    rows = [(n, target, "x", source) for n, (source, target) in enumerate(PAIRS)]
    assert read(table("a.csv", rows), columns="4 2") == PAIRS
    table("a.csv", [("id", "German", "Note", "EN"), *rows])
    assert read("a.csv") == read("a.csv", columns="2 4") == BACKWARDS
    assert read("a.csv", columns="en german") == read("a.csv", languages="en de") == PAIRS
    with pytest.raises(UserError, match="has de, en, but pairs of en and fr"):
        read("a.csv", languages="en fr")
    with pytest.raises(UserError, match=r"names en and text\. Its first row is 'id,German"):
        read("a.csv", columns="en text")
    with pytest.raises(UserError, match="--languages"):
        read("a.tsv", "en\tde\tfr\nYes\tJa\tOui\n")
    with pytest.raises(UserError, match="--columns"):
        read("a.tsv", "eng\tYes.\tdeu\tJa.\neng\tNo.\tdeu\tNein.\n")


def test_bad_rows_are_dropped_and_located(said):
    text = 'a,b\n"open,c\nd,e\n"f","g"\nh,i,j\nk,l\n'
    assert read("a.csv", text) == [("a", "b"), ("d", "e"), ("f", "g"), ("k", "l")]
    assert "Dropped 2 bad rows of a.csv: line 2, line 5." in said.text
    good = '{"source": "a", "target": "b"}\n'
    assert read("a.jsonl", good + "[" * 100_000 + "\n" + good) == [("a", "b")] * 2
    assert "1 bad row of a.jsonl: line 2." in said.text
    with pytest.raises(UserError, match=r"line 1, .*\(1000 of 1000 rows read are bad\): 'one'"):
        read("a.tsv", "one\n" * 5000)
    with pytest.raises(UserError, match="line 3, has 1"):
        list(read_tsv(saved("a.tsv", "a\tb\nc\td\ne\n")))


def test_workbooks(said):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Text")
    for row in [("en", "de"), *PAIRS, (12, 1.5, "a note"), ("Lost", "#N/A"), ("Alone",)]:
        sheet.append(row)
    book.create_sheet("Old").append(["a", "b"])
    book.save("a.xlsx")
    assert read("a.xlsx") == [*PAIRS, ("12", "1.5"), ("Lost", ""), ("Alone", "")]
    assert "'Text' of a.xlsx, and not 'Old'" in said.text
    sheet.move_range("A1:C8", rows=2, cols=1)
    book.save("a.xlsx")
    assert read("a.xlsx", columns="3 2")[2:6] == BACKWARDS
    with pytest.raises(UserError, match="cannot be read as a workbook"):
        read("a.xlsx", "a,b\n")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_hugging_faces_records(name):
    def write(records):
        if name == "a.jsonl":
            write_text(name, map(json.dumps, records))
        else:
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), name)

    write([{"id": "1", "translation": {"de": t, "en": s}} for s, t in [*PAIRS, ("Alone", None)]])
    assert read(name, languages="en de") == [*PAIRS, ("Alone", "")]
    for languages, message in [("", "which way"), ("en fr", "pairs of en and fr")]:
        with pytest.raises(UserError, match=message):
            read(name, languages=languages)
    write([{"answer": t, "n": 1, "question": s} for s, t in PAIRS])
    assert read(name, columns="question answer") == PAIRS
    with pytest.raises(UserError, match="--columns"):
        read(name)
    with pytest.raises(UserError, match=r"not a JSON object|cannot be read as Parquet"):
        read(name, "[1,\n2]\n")


@pytest.mark.parametrize(("module", "extra"), [("python_calamine", "xlsx"), ("pyarrow", "parquet")])
def test_a_missing_extra_is_named(module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"\[{extra}\]"):
        read(f"a.{extra}", "")


@pytest.mark.parametrize("encoding", ["UTF-16", "UTF-32", "EUC-JP", "GB18030", "Big5"])
def test_tmx_in_the_encoding_that_it_declares(encoding):
    text = tmx([{"en": "Cat", "ja": "山&#x1F;川\x0b&#30;&#x41;"}])
    declared = text.replace("?>", f' encoding="{encoding}"?>')
    assert read("a.xml", declared.encode(encoding)) == [("Cat", "山川 -A")]
    with pytest.raises(UserError, match="cannot be read as utf-8"):
        read("a.tmx", text.encode("shift_jis"))


def test_xml_is_the_same_wherever_its_chunks_end(monkeypatch):
    units = [{"en": f"a&amp;&#x1F;{n}", "de": "<!-- x --><![CDATA[<&>]]>"} for n in range(30)]
    for size in range(13, 30):
        monkeypatch.setattr(xml_units, "_CHUNK_CHARACTERS", size)
        assert read("a.tmx", tmx(units)) == [(f"a&{n}", "<&>") for n in range(30)]


def test_deep_or_giant_xml_is_refused():
    with pytest.raises(UserError, match="past the limit of 256"):
        read("a.tmx", tmx([{"en": "<hi>" * 5000 + "</hi>" * 5000}]))
    deep = "<hi>" * 250 + "a" + "</hi>" * 250
    assert read("a.tmx", tmx([{"en": deep, "de": "b"}])) == [("a", "b")]
    with pytest.raises(UserError, match="over 10,000,000 bytes in one <tu>"):
        read("a.tmx", tmx([{"en": "x" * (MAX_RECORD_BYTES + 200_000)}]))


def test_tmx_codes_are_numbered_alike_on_both_sides():
    unit = {
        "en": '<bpt i="1" x="1"/>a<ept i="1"/><ph x="2">word</ph>b<ph>&lt;br/></ph><ph>%d</ph>',
        "de": 'c<ph x="2"/><bpt i="7" x="1"/>d<ept i="7"/>',
    }
    assert read("a.tmx", tmx([unit])) == [("<g1>a</g1><x2/>b<br/>%d", "c<x2/><g1>d</g1>")]


def test_a_dev_file_is_read_in_the_direction_of_training(said):
    def dev(name, content):
        train = saved("train.tmx", tmx([{"en-US": "Yes", "de-DE": "Ja"}]))
        return FilesProblem([train], [saved(name, content)], ()).dev_pairs(Path())

    units = [{"de": "Nein", "en-GB": "No"}, {"en-GB": "Alone"}]
    assert dev("a.tmx", tmx(units, "de")) == dev("a.tsv", "de\ten\nNein\tNo\n") == [("No", "Nein")]
    assert "1 units of" in said.text
    plain = [saved("train.en", "Yes\n"), saved("train.de", "Ja\n")]
    assert FilesProblem(plain, [Path("a.tmx")], ()).dev_pairs(Path()) == [("No", "Nein")]
    with pytest.raises(UserError, match="has en, fr, but pairs of en and de"):
        dev("a.tmx", tmx([{"en": "No", "fr": "Non"}]))


def test_xliff_1():
    text = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
    <file source-language="en-US" target-language="de"><body>
    <trans-unit><source><g id="a">A</g><x id="b"/>B <x id="c" equiv-text="{{ n }}"/></source>
      <target>C<x id="b"/><bx id="a" rid="a"/>D<ex rid="a"/></target>
      <alt-trans><source>No</source><target>Nein</target></alt-trans></trans-unit>
    <group translate="no"><trans-unit><source>OK</source><target>OK</target></trans-unit></group>
    <trans-unit><source>New</source><target state="new">New</target></trans-unit>
    <trans-unit><source>E. F.</source>
      <seg-source><mrk mtype="seg" mid="1">E.</mrk> <mrk mtype="seg" mid="2">F.</mrk></seg-source>
      <target><mrk mtype="seg" mid="2">H.</mrk> <mrk mtype="seg" mid="1">G.</mrk></target>
    </trans-unit></body></file></xliff>"""
    pairs = [
        ("<g1>A</g1><x2/>B {{ n }}", "C<x2/><g1>D</g1>"),
        ("New", ""),
        ("E.", "G."),
        ("F.", "H."),
    ]
    assert read("a.xlf", text) == pairs
    assert read("a.xlf", languages="de en") == [pair[::-1] for pair in pairs]
    with pytest.raises(UserError, match="has en-us, de, but"):
        read("a.xlf", languages="en fr")
    with pytest.raises(UserError, match="--corpus"):
        list(read_pairs(Path("a.xlf"), saved("a.de", "Ja\n")))


def test_xliff_2():
    text = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de">
    <file><unit><originalData>
      <data id="b">&lt;b></data><data id="e">&lt;/b></data><data id="n">{0}</data></originalData>
    <segment><source><pc id="1" dataRefStart="b" dataRefEnd="e">A</pc> <ph id="2"
      dataRef="n"/></source>
      <target><sc id="3"/><mrk id="m">B</mrk><ec startRef="3"/></target></segment>
    <ignorable><source> </source></ignorable>
    <segment><source>C</source></segment></unit></file></xliff>"""
    assert read("a.xliff", text) == [("<b>A</b> {0}", "<g3>B</g3>"), ("C", "")]


def test_po(said):
    text = r"""msgid ""
        msgstr ""
        "Language: de_DE\n"
        "Content-Type: text/plain; charset=ISO-8859-1\n"

        #: main.c:1
        msgctxt "menu"
        msgid "Open "
        "\"%s\""
        msgstr "\"%s\" öffnen"

        #, fuzzy
        msgid "Shut"
        msgstr "Schutt"

        msgid "Broken"
        msgtxt "Kaputt"
        msgid "Open"
        msgstr "Offen

        #, fuzzy
        #~ msgid "Old"
        #~ msgstr "Alt"

        msgid "%d file"
        msgid_plural "%d files"
        msgstr[0] "%d Datei"
        msgstr[1] "%d Dateien"

        """.replace("        ", "")
    pairs = [('Open "%s"', '"%s" öffnen'), ("Shut", ""), ("%d file", "%d Datei")]
    pairs.append(("%d files", "%d Dateien"))
    assert read("a.po", text.encode("latin-1")) == pairs
    assert "2 bad rows of a.po: line 16, line 18." in said.text
    assert read("a.po", languages="de en") == [pair[::-1] for pair in pairs]


def test_each_command_takes_its_side_of_wmts_xml(command):
    def part(tag, attributes, *texts):
        segments = "".join(f'<seg id="{n}">{text}</seg>' for n, text in enumerate(texts, 1))
        return f"<{tag} {attributes}><p>{segments}</p></{tag}>"

    first, second, output = (
        "Er geht heute nach Hause.",
        "Er läuft nun heim.",
        "Er läuft nun nach Hause.",
    )
    news = part("src", 'lang="en"', "He goes home.") + part("hyp", 'lang="de" system="x"', output)
    news += part("ref", 'lang="de" translator="A"', first)
    news += part("ref", 'lang="de" translator="B"', second)
    suite = part("src", 'lang="en"', "R&amp;D")
    path = saved("a.xml", f'<dataset><doc>{news}</doc><doc testsuite="t">{suite}</doc></dataset>')
    assert [line.text for chunk in streams.reading(path) for line in chunk] == [
        "He goes home.",
        "R&D",
    ]
    assert read("a.xml") == list(read_pairs(path, path)) == [("He goes home.", first), ("R&D", "")]
    assert FilesProblem([path], [path, path], ("de", "en")).dev_pairs(Path()) == [
        (first, "He goes home.")
    ]
    for translation in (path, write_text("out", [output, "F&E"])):
        outcome = command("bleu", "--json", translation=translation, reference=path, source=path)
        expected = sacrebleu.corpus_bleu([output], [[first], [second]]).score
        assert json.loads(outcome.out)["bleu"] == expected


def test_other_tools_files(shared):
    public = shared / "cases/public"
    assert read(public / "omegat-ImportTest1C.tmx", languages="en-gb ja")[2] == (
        "Third entry in UK English",
        "Third entry in Japanese",
    )
    assert read(public / "omegat-test-multiple-tuv.tmx", languages="en es")[0][1] == "¡Hola Mundo!"
    assert len(read(public / "transformers-wmt16-sample.json", languages="en ro")) == 10
    tatoeba = shared / "data/tatoeba-zh-en/with-attribution.tsv.gz"
    assert read(tatoeba, columns="2 1")[0] == ("嗨。", "Hi.")
