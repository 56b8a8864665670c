"""The WMT corpora of the two papers, as raw text."""

from t2t_sbd.data.downloads import Archive, DownloadedProblem, Part, part
from t2t_sbd.registry import register_problem

EUROPARL = Archive(
    "training-parallel-europarl-v7.tgz",
    "https://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
    "sha256:0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
)
COMMON_CRAWL = Archive(
    "training-parallel-commoncrawl.tgz",
    "https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
    "sha256:c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
)
NEWS_V9 = Archive(
    "training-parallel-nc-v9.tgz",
    "https://www.statmt.org/wmt14/training-parallel-nc-v9.tgz",
    "sha256:cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485",
)
NEWS_V12 = Archive(
    "training-parallel-nc-v12.tgz",
    "https://data.statmt.org/wmt17/translation-task/training-parallel-nc-v12.tgz",
    "sha256:2b45f30ef1d550d302fd17dd3a5cbe19134ccc4c2cf50c2dae534aee600101a2",
)
RAPID = Archive(
    "rapid2016.tgz",
    "https://data.statmt.org/wmt18/translation-task/rapid2016.tgz",
    "sha256:41557dd5d8f0ed3a6d98bce3b798b1a9d3b68361eb99d902329ddbb943a6b55a",
)
DEV_17 = Archive(
    "wmt17-dev.tgz",
    "https://data.statmt.org/wmt17/translation-task/dev.tgz",
    "md5:9b1aa63c1cf49dccdd20b962fe313989",
)
TEST_14 = Archive(
    "wmt14-test-full.tgz",
    "https://statmt.org/wmt14/test-full.tgz",
    "md5:a8cd784e006feb32ac6f3d9ec7eb389a",
)
TEST_16 = Archive(
    "wmt16-test.tgz",
    "https://data.statmt.org/wmt16/translation-task/test.tgz",
    "md5:3d809cd0c2c86adb2c67034d15c4e446",
)
TEST_17 = Archive(
    "wmt17-test.tgz",
    "https://data.statmt.org/wmt17/translation-task/test.tgz",
    "md5:86a1724c276004aa25455ae2a04cef26",
)


def _plain(archive: Archive, stem: str, source: str = "en", target: str = "de") -> Part:
    return part(archive, f"{stem}.{source}", f"{stem}.{target}")


def _sgm(archive: Archive, stem: str, source: str = "en", target: str = "de") -> Part:
    return part(archive, f"{stem}-src.{source}.sgm", f"{stem}-ref.{target}.sgm")


_BOTH_YEARS = (
    _plain(EUROPARL, "training/europarl-v7.de-en"),
    _plain(COMMON_CRAWL, "commoncrawl.de-en"),
)


@register_problem
class TranslateEndeWmt14(DownloadedProblem):
    """WMT14 English to German, 4.5M pairs; newstest2013 and the full newstest2014."""

    approx_vocab_size = 33_704
    sbd_warm_steps = 30_000
    bleu_tokenize = "moses-de"
    train = (*_BOTH_YEARS, _plain(NEWS_V9, "training/news-commentary-v9.de-en"))
    dev = (_plain(DEV_17, "dev/newstest2013"),)
    test = (_sgm(TEST_14, "test-full/newstest2014-deen"),)


@register_problem
class TranslateEndeWmt17(DownloadedProblem):
    """WMT17 English to German, 5.9M pairs; newstest2016 and newstest2017."""

    approx_vocab_size = 17_600
    sbd_warm_steps = 30_000
    bleu_tokenize = "13a"
    train = (
        *_BOTH_YEARS,
        _plain(NEWS_V12, "training/news-commentary-v12.de-en"),
        _plain(RAPID, "rapid2016.de-en"),
    )
    dev = (_sgm(TEST_16, "test/newstest2016-ende"),)
    test = (_sgm(TEST_17, "test/newstest2017-ende"),)


@register_problem
class TranslateZhenWmt17(DownloadedProblem):
    """WMT17 Chinese to English, News Commentary only (227k pairs); newsdev and newstest2017."""

    approx_vocab_size = 16_000
    sbd_warm_steps = 1500
    train = (_plain(NEWS_V12, "training/news-commentary-v12.zh-en", "zh", "en"),)
    dev = (_sgm(DEV_17, "dev/newsdev2017-zhen", "zh", "en"),)
    test = (_sgm(TEST_17, "test/newstest2017-zhen", "zh", "en"),)
