"""The IWSLT corpora of the SBD paper: TED talks."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from t2t_sbd.data.downloads import Archive, DownloadedProblem, Part, part
from t2t_sbd.data.formats.segments import read_segments
from t2t_sbd.data.lines import aligned, read_lines
from t2t_sbd.data.moses import moses_tokenize
from t2t_sbd.data.problem import Pair
from t2t_sbd.registry import register_problem

DE_EN = Archive("de-en.tgz", "https://dl.fbaipublicfiles.com/fairseq/data/iwslt14/de-en.tgz")
_STANFORD = "https://github.com/stefan-it/nmt-en-vi/raw/master/data"
EN_VI_TRAIN = Archive("train-en-vi.tgz", f"{_STANFORD}/train-en-vi.tgz")
EN_VI_DEV = Archive(
    "dev-2012-en-vi.tgz",
    f"{_STANFORD}/dev-2012-en-vi.tgz",
    "sha256:04a0b7ce677cea8ad9dac65bca9492db8183dcfefa458f820597dc46d7486dad",
)
EN_VI_TEST = Archive(
    "test-2013-en-vi.tgz",
    f"{_STANFORD}/test-2013-en-vi.tgz",
    "sha256:0bbf7cc1ddc4bed68946b005edf9471478445e7994586a277ad4a4b0bb24caa4",
)
WIT3_2015 = Archive("2015-01.tgz", "https://wit3.fbk.eu/2015-01", by_hand=True)


@register_problem
class TranslateDeenIwslt14(DownloadedProblem):
    """IWSLT14 German to English, 160k pairs, tokenised, lowercased and split as fairseq does."""

    approx_vocab_size = 12_504
    sbd_warm_steps = 1000
    bleu_tokenize = "none"
    train = (part(DE_EN, "de-en/train.tags.de-en.de", "de-en/train.tags.de-en.en"),)
    test = tuple(
        part(DE_EN, f"de-en/IWSLT14.{name}.de-en.de.xml", f"de-en/IWSLT14.{name}.de-en.en.xml")
        for name in ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
    )

    def __init__(self) -> None:
        self._kept = functools.cache(self._read_kept)  # tokenising takes minutes

    def train_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return [pair for number, pair in enumerate(self._kept(tmp_dir), 1) if number % 23]

    def dev_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return self._kept(tmp_dir)[22::23]

    def test_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        for files in self.files(self.test, tmp_dir):
            for row in aligned(files, [read_segments(file) for file in files]):
                yield _tokenize([text.replace("’", "'") for text in row])

    def _read_kept(self, tmp_dir: Path) -> list[Pair]:
        (files,) = self.files(self.train, tmp_dir)
        kept = []
        for pair in map(_tokenize, aligned(files, [_fairseq_lines(file) for file in files])):
            shorter, longer = sorted(len(side.split()) for side in pair)
            if shorter >= 1 and longer <= min(175, 1.5 * shorter):
                kept.append(pair)
        return kept


def _fairseq_lines(path: Path) -> Iterator[str]:
    """Its rule leaves entities and some metadata in. Any other would shift the dev split."""
    for line in read_lines(path):
        if not re.search("<url>|<talkid>|<keywords>", line):
            yield re.sub("</?(title|description)>", "", line)


def _tokenize(row: Sequence[str]) -> Pair:
    return moses_tokenize(row[0], "de").lower(), moses_tokenize(row[1], "en").lower()


class _Iwslt15(DownloadedProblem):
    sbd_warm_steps = 1000


def _stanford(source: str, target: str) -> list[tuple[Part]]:
    splits = [(EN_VI_TRAIN, "train"), (EN_VI_DEV, "tst2012"), (EN_VI_TEST, "tst2013")]
    return [(part(archive, f"{stem}.{source}", f"{stem}.{target}"),) for archive, stem in splits]


@register_problem
class TranslateEnviIwslt15(_Iwslt15):
    """IWSLT15 English to Vietnamese, Stanford's tokenised 133k pairs; tst2012 and tst2013."""

    approx_vocab_size = 9304
    train, dev, test = _stanford("en", "vi")


@register_problem
class TranslateVienIwslt15(_Iwslt15):
    """IWSLT15 Vietnamese to English: the same pairs the other way."""

    approx_vocab_size = 9304
    train, dev, test = _stanford("vi", "en")


def _zh_en(pattern: str) -> Part:
    members = [f"zh-en/{pattern.format(language)}" for language in ("zh", "en")]
    return part(WIT3_2015, members[0], members[1], inside="2015-01/texts/zh/en/zh-en.tgz")


@register_problem
class TranslateZhenIwslt15(_Iwslt15):
    """IWSLT15 Chinese to English, 210k pairs; dev2010 and tst2010-2013. Fetch it by hand."""

    approx_vocab_size = 11_504
    train = (_zh_en("train.tags.zh-en.{}"),)
    dev = (_zh_en("IWSLT15.TED.dev2010.zh-en.{}.xml"),)
    test = tuple(_zh_en(f"IWSLT15.TED.tst{year}.zh-en.{{}}.xml") for year in range(2010, 2014))
