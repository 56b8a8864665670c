"""Multi30k (Elliott, Frank, Sima'an and Specia, 2016): image captions, for research use."""

from t2t_sbd.data.downloads import Archive, DownloadedProblem, Part, Text
from t2t_sbd.registry import register_problem

_FOLDER = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
)
_SHA256 = {
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
}


def _split(stem: str) -> tuple[Part]:
    english, german = (
        Text(Archive(f"multi30k-{name}", f"{_FOLDER}/{name}", f"sha256:{_SHA256[name]}"))
        for name in (f"{stem}.en.gz", f"{stem}.de.gz")
    )
    return ((english, german),)


@register_problem
class TranslateEndeMulti30k(DownloadedProblem):
    """Multi30k English to German, 29,000 raw pairs; val and test2016."""

    approx_vocab_size = 4000
    train, dev, test = _split("train"), _split("val"), _split("test_2016_flickr")
