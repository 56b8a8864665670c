"""The built-in problem: English to German sentences from a small grammar. It needs no download.

The text is generated, not natural, but the German is correct and takes real work: articles and
adjectives agree in gender, number and case; the verb comes second, or last after "dass" and "weil";
participles and infinitives close the clause; and time comes before the object.
"""

import functools
import random
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from t2t_sbd.data.problem import Pair, Problem
from t2t_sbd.registry import register_problem


class Noun(NamedTuple):
    english: str
    english_plural: str
    gender: str
    german: str
    german_plural: str


class Verb(NamedTuple):
    english: str
    english_third: str
    english_participle: str
    german: str
    german_third: str
    german_participle: str


def _rows(table: str) -> list[list[str]]:
    return [row.split() for row in table.split(",")]


BEINGS = [
    Noun(*row)
    for row in _rows(
        "man men m Mann Männer, woman women f Frau Frauen, child children n Kind Kinder,"
        "dog dogs m Hund Hunde, cat cats f Katze Katzen, horse horses n Pferd Pferde,"
        "teacher teachers m Lehrer Lehrer, sister sisters f Schwester Schwestern,"
        "girl girls n Mädchen Mädchen, friend friends m Freund Freunde, bird birds m Vogel Vögel"
    )
]
THINGS = [
    Noun(*row)
    for row in _rows(
        "book books n Buch Bücher, table tables m Tisch Tische, lamp lamps f Lampe Lampen,"
        "ball balls m Ball Bälle, bottle bottles f Flasche Flaschen, house houses n Haus Häuser,"
        "key keys m Schlüssel Schlüssel, bag bags f Tasche Taschen, boat boats n Boot Boote"
    )
]
VERBS = [
    Verb(*row)
    for row in _rows(
        "see sees seen sehen sieht gesehen, find finds found finden findet gefunden,"
        "buy buys bought kaufen kauft gekauft, carry carries carried tragen trägt getragen,"
        "paint paints painted malen malt gemalt, need needs needed brauchen braucht gebraucht,"
        "sell sells sold verkaufen verkauft verkauft, hear hears heard hören hört gehört"
    )
]
ADJECTIVES = _rows("small klein, big groß, young jung, beautiful schön, good gut, black schwarz")
TIMES = _rows("today heute, again wieder, here hier")
AUXILIARIES = _rows("has have hat haben, can can kann können, must must muss müssen")
OPENINGS = [("I know that", "Ich weiß, dass"), ("We laugh because", "Wir lachen, weil")]

# The endings of the article and of the adjective, by case and then gender ("p" is the plural).
DEFINITE = {
    "nominative": {"m": "der e", "f": "die e", "n": "das e", "p": "die en"},
    "accusative": {"m": "den en", "f": "die e", "n": "das e", "p": "die en"},
    "dative": {"m": "dem en", "f": "der en", "n": "dem en", "p": "den en"},
}
POSSESSIVE = {
    "nominative": {"m": "mein er", "f": "meine e", "n": "mein es", "p": "meine en"},
    "accusative": {"m": "meinen en", "f": "meine e", "n": "mein es", "p": "meine en"},
    "dative": {"m": "meinem en", "f": "meiner en", "n": "meinem en", "p": "meinen en"},
}


def _noun_phrase(rng: random.Random, nouns: list[Noun], case: str) -> tuple[str, str, bool]:
    """English, German, and whether it is plural."""
    noun, plural = rng.choice(nouns), rng.random() < 0.3
    determiner, forms = rng.choice([("the", DEFINITE), ("my", POSSESSIVE)])
    article, ending = forms[case]["p" if plural else noun.gender].split()
    english, german = [determiner], [article]
    if rng.random() < 0.4:
        adjective = rng.choice(ADJECTIVES)
        english.append(adjective[0])
        german.append(adjective[1] + ending)
    english.append(noun.english_plural if plural else noun.english)
    german.append(noun.german_plural if plural else noun.german)
    if plural and case == "dative" and not german[-1].endswith("n"):
        german[-1] += "n"
    return " ".join(english), " ".join(german), plural


def _verb_group(rng: random.Random, plural: bool) -> tuple[str, str, list[str]]:
    """English, the German finite verb, and what closes the German clause."""
    verb = rng.choice(VERBS)
    if rng.random() < 0.5:
        english = verb.english if plural else verb.english_third
        return english, verb.german if plural else verb.german_third, []
    auxiliary = rng.choice(AUXILIARIES)
    perfect = auxiliary[0] == "has"
    english = f"{auxiliary[plural]} {verb.english_participle if perfect else verb.english}"
    return english, auxiliary[2 + plural], [verb.german_participle if perfect else verb.german]


def _sentence(rng: random.Random) -> Pair:
    subject, german_subject, plural = _noun_phrase(rng, BEINGS, "nominative")
    verb, finite, closing = _verb_group(rng, plural)
    thing, german_thing, _ = _noun_phrase(rng, BEINGS + THINGS, "accusative")
    english, middle = [subject, verb, thing], [german_thing]
    if rng.random() < 0.3:
        company, german_company, _ = _noun_phrase(rng, BEINGS, "dative")
        english += ["with", company]
        middle = ["mit", german_company, *middle]
    if rng.random() < 0.3:
        time = rng.choice(TIMES)
        english.append(time[0])
        middle.insert(0, time[1])

    kind = rng.random()
    if kind < 0.3:
        opening, german_opening = rng.choice(OPENINGS)
        english.insert(0, opening)
        german = [german_opening, german_subject, *middle, *closing, finite]
    elif kind < 0.5:
        english.insert(0, "perhaps")
        german = ["vielleicht", finite, german_subject, *middle, *closing]
    else:
        german = [german_subject, finite, *middle, *closing]
    return _punctuate(english), _punctuate(german)


def _punctuate(words: list[str]) -> str:
    text = " ".join(words)
    return f"{text[0].upper()}{text[1:]}."


@functools.cache
def _distinct_pairs() -> list[Pair]:
    rng = random.Random(0)
    pairs: dict[Pair, None] = {}
    while len(pairs) < 3400:
        pairs[_sentence(rng)] = None
    return list(pairs)


@register_problem
class TranslateEndeGenerated(Problem):
    """Generated English to German: 3,000 training, 200 dev and 200 test pairs, all distinct."""

    approx_vocab_size = 640

    def train_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return _distinct_pairs()[400:]

    def dev_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return _distinct_pairs()[:200]

    def test_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return _distinct_pairs()[200:400]
