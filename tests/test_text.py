"""The text pipeline by itself, around models that are plain functions."""

import functools
import random
import re

import pytest
import tensorflow as tf
from tiny import GENERATED

from t2t_sbd import UserError
from t2t_sbd.data.bpe import learn_bpe
from t2t_sbd.text.habits import Habits
from t2t_sbd.text.parts import join
from t2t_sbd.text.pipeline import PREPARED_SPEC, Pipeline
from t2t_sbd.text.sentences import split_sentences

PAIRS = GENERATED.train_pairs(None)[:500]
MORE = [
    "I met Anna in the USA.",
    "Then I met Anna, and Anna met me in the USA.",
    "می‌خواهم بروم کتاب شد",
]
VOCABULARY = learn_bpe([*(side for pair in PAIRS for side in pair), *MORE * 30], 700, 0)
STRINGS = tf.TensorSpec([None], tf.string)


class Harness:
    def __init__(self, taught=True, glossary=(), limit=256, **habits):
        alphabet = frozenset("".join(VOCABULARY.pieces))
        parts = (alphabet, Habits(**habits), limit, taught, dict(glossary))
        self.pipeline = Pipeline(VOCABULARY.in_graph(), *parts)
        self._prepare = tf.function(self.pipeline.prepare, [STRINGS], autograph=False)
        self._restore = tf.function(
            self.pipeline.restore, [PREPARED_SPEC, STRINGS], autograph=False
        )

    def seen(self, text):
        prepared = self._prepare([text])
        return [source.decode() for source in prepared.sources[prepared.worded].numpy()]

    def __call__(self, texts, model=str):
        prepared = self._prepare(tf.constant(texts, tf.string))
        outputs = [model(source.decode()) for source in prepared.sources.numpy()]
        restored, _ = self._restore(prepared, tf.constant(outputs, tf.string))
        return [text.decode() for text in join(restored, prepared.rows, len(texts)).numpy()]


harness = functools.cache(Harness)


@pytest.mark.parametrize(
    "marked",
    [
        "A man cooks. |A girl dances! |Why? |Nobody knows…",
        'He said "No." |Then he left. |"Stop!" she cried. |"What?" - asks Tom.',
        "Dr. Lee met Mrs. J. R. Smith at St. Mary's. |It cost 3.50 dollars, e.g. Euros.",
        "They live in the U.S. |The U.S. Army does too. |He was 25. |She said no.",
        "She said no. |See No. 5 or Fig. 2.",
        "Er kam am 3. Mai z. B. Nudeln essen. |Im 19. Jahrhundert ca. 5 Mal.",
        "Es waren ca. 5 Mal. |Wie sie sein mag. |Gut.",
        "1. Open it. |2. Close it.",
        "a dog runs. |a cat sleeps... and dreams.",
        "他说：“好。”|走！！|了？ |３．５です。|「はい。」と言った。",
        "One\n|two\r\n\r\n|three<br>|four. 🙂 |<a title='No. Cut'>Five</a>.</p>|<p>|Six.",
        "See www.example.org/a.B or a.b@c.org. |iPhones work.",
    ],
)
def test_sentences_end_where_a_reader_would_say(marked):
    found, _ = split_sentences(tf.constant([marked.replace("|", "")]), [False])
    assert [sentence.decode() for sentence in found.numpy() if sentence] == marked.split("|")


@pytest.mark.parametrize("language", ["en", "de", "zh"])
def test_the_splitter_on_a_treebank(language, shared):
    lines = (shared / f"data/ud-pud/text.{language}").read_text("utf-8").splitlines()
    lines = [line + " " * (language != "zh") for line in lines]
    found = [s.decode() for s in split_sentences(tf.constant(["".join(lines)]), [False])[0].numpy()]
    assert len(set(lines) & set(found)) > 0.97 * len(lines) and len(found) < 1.03 * len(lines)


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("The   dog\tsees\xa0my \u2028cat.", ["The dog sees my cat."]),
        ("\ufeffThe d\xadog\u200b se\u200des\0 it\x01.", ["The dog sees it."]),
        ("The ﬁne ｄｏｇ’s “café” – Łódź…", ['The fine dog\'s "cafe" - Lodz...']),
        ("The Ma\u0308nner", ["The Männer"]),
        ("می‌خواهم بروم", ["می‌خواهم بروم"]),
        (
            "THE DOG SEES ANNA. I MET THE CAT IN THE USA.",
            ["The dog sees Anna.", "I met the cat in the USA."],
        ),
        ("The Dog Sees My Cat in the USA.", ["The dog sees my cat in the USA."]),
        ("I met Barack Obama", ["I met Barack Obama"]),
        ("- <i>The dog</i> has 1½ € 🙂", ["The dog\x01 has 1\x02 \x03"]),
        ("50% of 3 < 4 is 100%ig", ["50% of 3 < 4 is 100%ig"]),
        ("2031\n---\n{0} 出口", []),
    ],
)
def test_what_the_model_sees(text, seen):
    assert harness().seen(text) == seen


def test_habits_of_the_training_text_are_kept():
    sources = [f"it &apos;s {n} . the dog’s here . so" for n in range(30)]
    habits = Habits.of(sources)
    assert habits.paragraphs and habits.lower_case and habits.entities and not habits.capital_nouns
    seen = Harness(**vars(habits)).seen("It &apos;s here. The dog's here.\nSo.")
    assert seen == ["it &apos;s here. the dog’s here.", "so."]
    english, german = (Habits.of([pair[side] for pair in PAIRS]) for side in (0, 1))
    assert german.capital_nouns and vars(english) | {"characters": frozenset()} == vars(Habits())


def test_the_layout_comes_back_around_the_translations():
    def translate(source):
        return "Wort." if source != "Yes." else "是。"

    text = (
        "  The dog.  The cat!\r\n\r\n- <b>THE DOG SEES IT.</b> 🙂\n12:45\nThe dog。Yes.。The cat  "
    )
    expected = "Wort.  Wort.\r\n\r\n- <b>WORT.</b> 🙂\n12:45\nWort. Wort. Wort."
    assert harness()([text, "", " \u200b", "2031"], translate) == [expected, "", "", "2031"]
    assert harness()(["The dog。The cat。"], lambda _: "是。") == ["是。是。"]
    assert harness()([]) == harness().pipeline.translate([], None) == []


@pytest.mark.parametrize(
    ("source", "output", "expected"),
    [
        ("It is 1,500.50 on 12/05/2020.", "Am 5.12.2020 1.500,50.", None),
        ("It has 10 000 and 3 dogs at 5 pm.", "Um 17 Uhr 10.000 und drei.", None),
        ("It has 30,000 dogs.", "有3万只狗。", None),
        ("Number 4817 has 2 dogs.", "Nummer 18 hat zwei Hunde.", "Nummer 4817 hat zwei Hunde."),
        ("It has 7 dogs and 12 cats.", "Es hat 9 und 12.", "Es hat 7 und 12."),
        ("It costs 283.50.", "Es kostet viel.", "Es kostet viel 283.50."),
        ("123 dogs run.", "Hunde laufen.", "123 Hunde laufen."),
    ],
)
def test_numbers_keep_their_digits(source, output, expected):
    assert harness()([source], lambda _: output) == [expected or output]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("x \3B\4 \1A\2 y", "x <i>B</i> <b>A</b> y"),
        ("x \1A \3B\2 C\4 y", "x <b>A </b>B<i> C</i> y"),
        ("x \2A\1 \3B\4 \4 \7.", "x <b>A</b> <i>B</i>."),
    ],
)
def test_tags_may_change_places_but_not_cross(output, expected):
    assert harness()(["so <b>a</b> <i>b</i> it"], lambda _: output) == [expected]


SPANS = [
    *(
        "https://example.org/a_(b)?x=1&y=%20",
        "www.example.com/é",
        "shop.example.de",
        "a.b+c@mail.org",
    ),
    *("{0}", "{name}", "{{ user.name }}", "${x}", "%s", "%1$s", "%(n)05.2f", "%NAME%", "&nbsp;"),
    *("<img src='a b.png'/>", "👨‍👩‍👧", "🇩🇪", "❤️", "1️⃣", "出口です", "Привет мир", "©", "`a  b`"),
    *("4817", "283.50", "a1" * 25),
]


@pytest.mark.parametrize("taught", [True, False])
def test_whatever_the_model_writes_each_span_is_there_once_and_tags_nest(taught):
    rng = random.Random(0)

    def sentence(spans):
        words = [*rng.choice(PAIRS)[0].rstrip(".").split(), *spans]
        rng.shuffle(words)
        for name in rng.sample("abiu", rng.randrange(4)):
            start = rng.randrange(len(words))
            end = rng.randrange(start, len(words)) + 1
            words[start:end] = [f"<{name}>{' '.join(words[start:end])}</{name}>"]
        return " ".join(words)

    def unruly(source):
        words = [w for w in source.split(" ") for _ in range(rng.choice([0, 1, 1, 2]))]
        words = [word for word in words if not re.search(r"\d", word)]
        return " ".join(rng.sample([*words, "\x05", "Wort", "33"], rng.randrange(len(words) + 4)))

    chosen = [rng.sample(SPANS, rng.choice([1, 2, 3, 12])) for _ in range(300)]
    texts = [sentence(spans) for spans in chosen]
    for text, spans, found in zip(texts, chosen, harness(taught)(texts, unruly), strict=True):
        assert [found.count(span) for span in spans] == [1] * len(spans), (text, found)
        tags = "".join(re.findall("</?[abiu]>", found))
        assert len(tags) == len("".join(re.findall("</?[abiu]>", text)))
        for _ in range(4):
            tags = re.sub(r"<(\w)></\1>", "", tags)
        assert not tags and not re.search("[\0-\10]", found), (text, found)
    if taught:
        few = [text for text, spans in zip(texts, chosen, strict=True) if len(spans) == 1]
        assert [t.lower() for t in harness()(few)] == [text.lower() for text in few]


def test_a_long_sentence_is_cut_into_parts_that_fit_and_loses_nothing():
    texts = ["the dog {0} " * 200 + "ends", "ä" * 2000, "the dog"]
    short = Harness(limit=32)
    for text in texts:
        assert max(map(len, VOCABULARY.encode(short.seen(text)))) < 32
    first, second, third = short(texts)
    assert (first, second.replace(" ", ""), third) == tuple(texts)


def test_a_glossary_takes_whole_words_and_the_longest_term():
    terms = {
        "dog": "Köter",
        "hot dog": "Würstchen",
        "US": "USA-Term",
        "ﬁne cat’s": "X",
        "C++": "Cpp",
    }
    terms |= {f"term{n}": f"Begriff{n}" for n in range(50_000)}
    texts = [
        "A Dog, a hot dog, dogs and us in the US.",
        "My fine cat's C++ term49999",
        "A HOT DOG",
        "dog",
    ]
    expected = ["A Köter, a Würstchen, dogs and us in the USA-Term.", "My X Cpp Begriff49999"]
    assert Harness(glossary=terms)(texts) == [*expected, "A WÜRSTCHEN", "Köter"]
    with pytest.raises(UserError, match="both as"):
        Harness(glossary={"a  b": "x", "a b": "y"})


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"dog": "Hund"}, "Der Hund {0} sieht die Katze. Ja."),  # The model's own grammar is kept.
        ({"dog": "Hund", "big cat": "Katze"}, "Der Hund {0} sieht die Katze. Ja."),
        ({"dog": "Köter"}, "Das Köter {0} sieht die Katze. Ja."),
        ({"dog": "hund"}, "Das hund {0} sieht die Katze. Ja."),
        ({"dog": "Katze"}, "Das Katze {0} sieht die Katze. Ja."),
        ({"dog": "Katze", "big cat": "Hund"}, "Das Katze {0} sieht das Hund. Ja."),
    ],
)
def test_a_translation_that_has_the_terms_by_itself_is_kept(terms, expected):
    words = {"The dog": "Der Hund", "the big cat": "die Katze", "The": "Das", "the": "das"}
    words |= {"sees": "sieht", "Yes": "Ja"}

    def model(source):
        return re.sub("|".join(words), lambda match: words[match[0]], source)

    texts = ["The dog {0} sees the big cat. Yes.", "Yes {1}."]
    assert Harness(glossary=terms)(texts, model) == [expected, "Ja {1}."]


@pytest.mark.parametrize(
    ("output", "kept"), [("Der Hund rennt.", True), ("Es rennt ein Hund.", False)]
)
def test_a_target_counts_where_it_is_aligned_with_its_term(output, kept):
    def model(source):
        return output if "dog" in source else "Das Hund \x01 rennt."

    found = Harness(glossary={"dog": "Hund"})(["The dog runs."] * 2, model)
    assert found == [output if kept else "Das Hund Hund rennt."] * 2


def test_capitals_keep_the_sharp_s():
    assert harness()(["THE STREET"], lambda _: "Die Straße") == ["DIE STRAẞE"]
