"""From CoNLL-U and spaCy to a tree over pieces."""

import gzip
from pathlib import Path

import conllu
import numpy as np
import pytest
from tiny import write_corpus, write_text

from t2t_sbd.data.batch import PARENTS
from t2t_sbd.data.batching import BatchStream, Buckets, Position
from t2t_sbd.data.bpe import learn_bpe
from t2t_sbd.data.lines import read_lines
from t2t_sbd.data.parses import Word, parse, piece_parents
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.errors import UserError


def block(*rows):
    """Rows of "id form head"."""
    return "".join("{}\t{}\t_\t_\t_\t_\t{}\t_\t_\t_\n".format(*row.split()) for row in rows)


GOES = block(
    "1 Er 2", "2 geht 0", "2.1 geht _", "3-4 zum _", "3 zu 5", "4 dem 5", "5 Haus 2", "6 . 2"
)
YES = block("1 Ja 0")


def test_multi_word_tokens_empty_nodes_and_several_sentences_a_line():
    path = write_text("a.conllu", ["# text = x\n" + GOES, YES, YES])
    first, blank, last = parse(["Er  geht zum Haus. Ja", "", "Ja"], str(path))
    assert first == [(2, 1), (8, 1), (12, 4), (12, 4), (17, 1), (18, 1), (21, 6)]
    assert (blank, last) == ([], [(2, 0)])
    # Er|  |ge|ht| zum| Ha|us.| Ja
    assert piece_parents(first, [2, 3, 6, 8, 12, 15, 18, 21]) == [4, 3, 4, 4, 7, 7, 4, 8]


@pytest.mark.parametrize(
    ("blocks", "targets", "message"),
    [
        ([YES, GOES], ["Ja", "Er geht zur Tür."], "line 3: .* line 2 of the targets: it has 'zum'"),
        ([YES, YES], ["Ja, gut", "Ja"], "line 3: .* line 1 of the targets"),
        ([YES], ["Ja", "Ja"], "ends before line 2"),
        ([YES, YES], ["Ja"], "line 3: there are more parses"),
        ([block("1 a 2", "2 b 1")], ["a b"], "line 1: .*cycle"),
        ([block("1 a 7")], ["a"], "line 1: .*no word"),
        ([block("1 a _")], ["a"], "line 1: .*no head"),
        (["Ja\n"], ["Ja"], "line 1"),
    ],
)
def test_a_parse_that_does_not_fit_is_refused_with_its_line(blocks, targets, message):
    with pytest.raises(UserError, match=message):
        list(parse(targets, str(write_text("a.conllu", blocks))))


@pytest.mark.parametrize("language", ["en", "de", "zh"])
def test_all_of_ud_pud(shared, language):
    path = shared / f"data/ud-pud/{language}.conllu.gz"
    texts = [line.strip() for line in read_lines(path.with_name(f"text.{language}"))]
    vocabulary = learn_bpe(texts[:500], None, 10**6)  # so that the rest needs byte pieces
    gold = conllu.parse(gzip.decompress(path.read_bytes()).decode())
    arcs = 0
    for text, words, sentence in zip(texts, parse(texts, str(path)), gold, strict=True):
        (ids,) = vocabulary.encode([text])
        ends = vocabulary.piece_ends(text, ids)
        for count, end in enumerate(ends, 1):
            assert vocabulary.decode([ids[:count]])[0].rstrip("\ufffd") == text[:end]
        parents = np.array(piece_parents(words, ends)) - 1
        top = parents
        for _ in range(10):
            top = top[top]
        assert len(set(top)) == 1 and (parents == np.arange(len(ids))).sum() == 1

        tokens = [token for token in sentence if isinstance(token["id"], int)]
        last = [next(i for i, end in enumerate(ends) if end >= word.end) for word in words]
        for token, piece in zip(tokens, last, strict=True):
            if token["head"] and last.count(piece) == 1:
                assert parents[piece] == last[token["head"] - 1]
                arcs += 1
    assert arcs > 15_000


def test_parses_stay_with_their_pairs_through_filters_and_shuffles(command):
    rng = np.random.default_rng(0)
    letters = [rng.permutation(list("abcdefgh"))[: rng.integers(2, 8)].tolist() for _ in range(200)]
    letters[5], letters[9] = [], ["a"] * 400

    def tree(words):  # each word hangs from the alphabetically first
        root = words.index(min(words)) + 1
        return block(*(f"{i} {w} {0 if i == root else root}" for i, w in enumerate(words, 1)))

    pairs = [("" if i == 20 else f"{i} x y", " ".join(words)) for i, words in enumerate(letters)]
    write_text("train.de.conllu", [tree(words) for words in letters if words])
    outcome = command("datagen", **write_corpus(pairs), vocab_size=2000, check=True)
    data = PreparedData.open(Path(outcome.out.strip()))
    batch, _ = next(BatchStream(data, Buckets(10**5, 256), 0, [PARENTS]).read(Position(0, 0)))
    assert 180 < len(batch.target) < 197
    for target, parents in zip(batch.target, batch.features[PARENTS], strict=True):
        words = data.vocabulary.decode([[i] for i in target if i > 1])
        assert parents[parents > 0].tolist() == [words.index(min(words)) + 1] * len(words)


def test_spacy():
    pytest.importorskip("de_core_news_sm")
    sentence, blank = parse(["Der Hund sieht die Katze.", ""], "spacy:de_core_news_sm")
    assert sentence == [Word(3, 1), Word(8, 2), Word(14, 2), Word(18, 4), Word(24, 2), Word(25, 2)]
    assert blank == []
    with pytest.raises(UserError, match="no model"):
        list(parse(["a"], "spacy:xx_absent"))
