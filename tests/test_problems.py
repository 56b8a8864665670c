"""The papers' problems, from a loopback server with archives laid out like the real ones."""

import dataclasses
import functools
import gzip
import hashlib
import http.server
import io
import tarfile
import threading
from pathlib import Path

import pytest

from t2t_sbd import registry
from t2t_sbd.data.downloads import Archive, Text, fetch, unpack
from t2t_sbd.data.lines import read_lines
from t2t_sbd.errors import UserError


def tgz(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def texts(stem, languages):
    """Members whose one sentence is their own name."""
    members = {}
    for language in languages.split():
        name = stem.format(language)
        line = Path(name).name
        if name.endswith((".sgm", ".xml")):
            line = f'<doc>\n<seg id="1"> {line} </seg>\n</doc>'
        elif "train.tags" in name:
            line = f"<url>http://example.org</url>\n{line}"
        members[name] = f"{line}\n".encode()
    return members


ZH_EN = texts("zh-en/train.tags.zh-en.{}", "zh en")
for _name in ("dev2010", "tst2010", "tst2011", "tst2012", "tst2013"):
    ZH_EN |= texts(f"zh-en/IWSLT15.TED.{_name}.zh-en.{{}}.xml", "zh en")

PUBLISHED = {
    "training-parallel-europarl-v7.tgz": texts("training/europarl-v7.de-en.{}", "en de"),
    "training-parallel-commoncrawl.tgz": texts("commoncrawl.de-en.{}", "en de"),
    "training-parallel-nc-v9.tgz": texts("training/news-commentary-v9.de-en.{}", "en de"),
    "training-parallel-nc-v12.tgz": texts("training/news-commentary-v12.de-en.{}", "en de")
    | texts("training/news-commentary-v12.zh-en.{}", "zh en"),
    "rapid2016.tgz": texts("./rapid2016.de-en.{}", "en de"),
    "wmt17-dev.tgz": texts("dev/newstest2013.{}", "en de")
    | texts("dev/newsdev2017-zhen-{}.sgm", "src.zh ref.en"),
    "wmt14-test-full.tgz": texts("test-full/newstest2014-deen-{}.sgm", "src.en ref.de"),
    "wmt16-test.tgz": texts("test/newstest2016-ende-{}.sgm", "src.en ref.de"),
    "wmt17-test.tgz": texts("test/newstest2017-ende-{}.sgm", "src.en ref.de")
    | texts("test/newstest2017-zhen-{}.sgm", "src.zh ref.en"),
    "train-en-vi.tgz": texts("train.{}", "en vi"),
    "dev-2012-en-vi.tgz": texts("tst2012.{}", "en vi"),
    "test-2013-en-vi.tgz": texts("tst2013.{}", "en vi"),
    "2015-01.tgz": {"2015-01/texts/zh/en/zh-en.tgz": tgz(ZH_EN)},
}


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a file on a loopback server, and returns its Archive."""
    monkeypatch.setenv("no_proxy", "*")
    folder = tmp_path / "server"
    folder.mkdir()
    handler = functools.partial(QuietHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def put(name, content):
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            if content is None:
                return Archive(name, url, "md5:0")
            if not (folder / name).exists():
                (folder / name).write_bytes(content)
            return Archive(
                name, url, f"md5:{hashlib.md5((folder / name).read_bytes()).hexdigest()}"
            )

        yield put
        server.shutdown()


def redirected(name, monkeypatch, archive_for):
    """The registered problem, with every one of its archives replaced."""
    kind = registry.problems[name]
    for split in ("train", "dev", "test"):
        parts = getattr(kind, split)
        moved = [tuple(Text(archive_for(t.archive.name), t.path) for t in part) for part in parts]
        monkeypatch.setattr(kind, split, moved)
    return kind()


@pytest.mark.parametrize(
    ("name", "sides", "train", "dev", "test"),
    [
        ("ende_wmt14", "en de", "europarl commoncrawl v9", "newstest2013", "newstest2014"),
        ("ende_wmt17", "en de", "europarl commoncrawl v12 rapid", "newstest2016", "newstest2017"),
        ("zhen_wmt17", "zh en", "v12.zh-en", "newsdev2017", "newstest2017"),
        ("envi_iwslt15", "en vi", "train", "tst2012", "tst2013"),
        ("vien_iwslt15", "vi en", "train", "tst2012", "tst2013"),
        ("zhen_iwslt15", "zh en", "train.tags", "dev2010", "tst2010 tst2011 tst2012 tst2013"),
        ("ende_multi30k", "en de", "train", "val", "test_2016"),
    ],
)
def test_splits_and_sides(name, sides, train, dev, test, publish, monkeypatch, tmp_path):
    def archive_for(file):
        content = tgz(PUBLISHED[file]) if file in PUBLISHED else gzip.compress(file.encode())
        return publish(file, content)

    problem = redirected(f"translate_{name}", monkeypatch, archive_for)
    splits = (problem.train_pairs, problem.dev_pairs, problem.test_pairs)
    for split, stems in zip(splits, (train, dev, test), strict=True):
        for pair, stem in zip(split(tmp_path / "raw"), stems.split(), strict=True):
            for text, language in zip(pair, sides.split(), strict=True):
                assert stem in text and language in text.split(".")[-2:]


def test_iwslt14_follows_fairseqs_rule(shared, publish, monkeypatch, tmp_path):
    folder = shared / "data/iwslt14-de-en"
    members = {f"de-en/{path.name}": path.read_bytes() for path in folder.glob("raw/*.xml")}
    for language, odd in [("de", "Ja"), ("en", "Yes it is")]:
        lines = ["<url>x</url>", "<title>It's A</title>", odd, *(f"No {n}." for n in range(2, 48))]
        members[f"de-en/train.tags.de-en.{language}"] = "\n".join(lines).encode()
    problem = redirected("translate_deen_iwslt14", monkeypatch, lambda n: publish(n, tgz(members)))
    assert [english for _, english in problem.dev_pairs(tmp_path)] == ["no 23 .", "no 46 ."]
    train = problem.train_pairs(tmp_path)
    assert len(train) == 45 and train[0][1] == "it &apos;s a"
    for ours, language in zip(
        zip(*problem.test_pairs(tmp_path), strict=True), ("de", "en"), strict=True
    ):
        expected = list(read_lines(folder / f"test.{language}"))
        assert [(a, b) for a, b in zip(ours, expected, strict=True) if a != b] == []


def test_real_archives_placed_by_hand_pass_their_checksums(shared, tmp_path):
    problem = registry.problems["translate_envi_iwslt15"]
    for (texts_of_part,), count in [(problem.dev, 1553), (problem.test, 1268)]:
        archive = dataclasses.replace(texts_of_part[0].archive, by_hand=True)
        real = shared / "data/iwslt15-en-vi/archives" / archive.name
        (tmp_path / archive.name).write_bytes(real.read_bytes())
        fetch([archive], tmp_path)
        assert len(list(read_lines(unpack(texts_of_part[1], tmp_path)))) == count


def test_missing_files_are_all_named_with_where_to_put_them(command, publish, monkeypatch):
    redirected("translate_zhen_wmt17", monkeypatch, lambda name: publish(name, None))
    outcome = command("datagen", problem="translate_zhen_wmt17", tmp_dir="raw")
    outcome.refused("in raw", "nc-v12.tgz from http://127", "wmt17-dev.tgz", "wmt17-test.tgz")
    assert list(Path("raw").iterdir()) == []


def test_a_wrong_checksum_is_refused_and_a_users_file_is_kept(publish, tmp_path):
    archive = dataclasses.replace(publish("a.tgz", b"content"), checksum="md5:0")
    with pytest.raises(UserError, match="fails its checksum"):
        fetch([archive], tmp_path / "raw")
    assert list((tmp_path / "raw").iterdir()) == []
    (tmp_path / "raw/a.tgz").write_bytes(b"mine")
    with pytest.raises(UserError, match="fails its md5 checksum"):
        fetch([archive], tmp_path / "raw")
    assert (tmp_path / "raw/a.tgz").read_bytes() == b"mine"


def test_unpacking_writes_only_the_wanted_member(tmp_path):
    raw = tmp_path / "raw"
    raw.mkdir()
    (raw / "a.tgz").write_bytes(tgz({"../outside": b"x", "other": b"y", "data/text": b"z"}))
    path = unpack(Text(Archive("a.tgz", ""), ("data/text",)), raw)
    assert {p for p in tmp_path.rglob("*") if p.is_file()} == {raw / "a.tgz", path}
    assert path.read_bytes() == b"z"
    with pytest.raises(UserError, match="has no file absent"):
        unpack(Text(Archive("a.tgz", ""), ("absent",)), raw)
