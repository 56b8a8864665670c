"""How the source text of a run is written, so that other text can be brought into that form."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import tensorflow as tf

from t2t_sbd.text.sentences import split_sentences

_SAMPLE = 1000


@dataclasses.dataclass(frozen=True)
class Habits:
    """The default is ordinary sentences."""

    characters: frozenset[str] = frozenset()
    """Those that are in at least one text in 200."""
    paragraphs: bool = False
    """Whether most texts have several sentences, so that the model expects them together."""
    lower_case: bool = False
    capital_nouns: bool = False
    """Whether many words inside a sentence have capitals, as in German."""
    entities: bool = False
    """Whether &apos; and the like are ordinary words, as after Moses's tokenizer."""

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Habits":
        """Judge them from a sample of source texts."""
        texts = [text[:2000] for text in texts[:: len(texts) // _SAMPLE + 1]]
        if not texts:
            return cls()
        counts = collections.Counter(character for text in texts for character in set(text))
        inner = [word for text in texts for word in text.split()[1:] if word[0].isalpha()]
        sentences, rows = split_sentences(tf.constant(texts), tf.zeros(len(texts), tf.bool))
        pairs = zip(sentences.numpy(), rows.numpy().tolist(), strict=True)
        by_text = collections.Counter(row for sentence, row in pairs if sentence.strip())
        return cls(
            characters=frozenset(c for c, count in counts.items() if 200 * count >= len(texts)),
            paragraphs=2 * sum(count > 1 for count in by_text.values()) > len(texts),
            lower_case=len(texts) >= 20 and "".join(texts).islower(),
            capital_nouns=4 * sum(word[0].isupper() for word in inner) > len(inner),
            entities=200 * sum(bool(re.search(r"&\w+;", text)) for text in texts) >= len(texts),
        )
