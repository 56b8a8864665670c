"""Our own vocabularies: SentencePiece BPE with byte fallback, so that no text is unknown."""

import collections
import functools
import io
import itertools
import logging
import math
from collections.abc import Sequence
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.tokens import EOS, PAD

log = logging.getLogger(__name__)

_UNKNOWN = 2
_RESERVED = 3 + 256  # PAD, EOS, the unknown piece that SentencePiece insists on, and the bytes
_CHARACTER_COVERAGE = 0.9995  # rarer characters are spelt as bytes
_NEW_SCRIPT = 0.01  # the share of a text's characters that must lack a piece


class BpeVocabulary(Vocabulary):
    """Text is not normalised: it comes back as it went in, but for U+2581, which is a space."""

    FILE_NAME = "vocabulary.model"
    UNWRITTEN = (PAD, _UNKNOWN)

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=content)
        self.pieces = self._processor.id_to_piece(list(range(self._processor.vocab_size())))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        if len(texts) == 1:  # for a list, SentencePiece starts threads
            return [self._processor.encode(texts[0])]
        return self._processor.encode(list(texts))

    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        return [self._processor.decode([int(i) for i in ids]) for ids in sentences]

    @functools.cached_property
    def byte_values(self) -> list[int]:
        is_byte = self._processor.is_byte(list(range(self.size)))
        return [
            int(p[1:-1], 16) if byte else -1 for p, byte in zip(self.pieces, is_byte, strict=True)
        ]

    def in_graph(self) -> Any:
        import tensorflow_text

        # Not FastSentencepieceTokenizer, which accepts a BPE model and silently gives other ids.
        return tensorflow_text.SentencepieceTokenizer(model=self.content)


def learn_bpe(sentences: Sequence[str], size: int | None, corpus_bytes: int) -> BpeVocabulary:
    """Learn a vocabulary from a sample of a corpus. With no `size`, the corpus decides."""
    characters = _count_common_characters(sentences)
    if size is None:
        # About 4,000 for 30k short pairs, 12,000 for IWSLT and 32,000 for WMT.
        size = min(32_000, 1000 * math.ceil(2 * math.sqrt(corpus_bytes) / 1000))
        size = max(size, 8 * math.ceil((_RESERVED + 2 * characters) / 8))
    if size < _RESERVED + characters:
        raise UserError(
            f"A vocabulary of {size} cannot hold this corpus's characters. "
            f"Give --vocab_size={_RESERVED + characters} or more."
        )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        byte_fallback=True,
        character_coverage=_CHARACTER_COVERAGE,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        pad_id=PAD,
        eos_id=EOS,
        unk_id=_UNKNOWN,
        bos_id=-1,
        minloglevel=2,
    )
    vocabulary = BpeVocabulary(model.getvalue())
    if vocabulary.size < size:
        log.info("The corpus cannot fill %d pieces; lowered to %d.", size, vocabulary.size)
    return vocabulary


def grow_bpe(
    vocabulary: BpeVocabulary, sentences: Sequence[str], corpus_bytes: int
) -> BpeVocabulary:
    """Add pieces for the characters that a vocabulary lacks, if they are common in the sentences.

    Every old piece keeps its id, and text without those characters keeps its pieces.
    """
    counts = collections.Counter(itertools.chain.from_iterable(sentences))
    lacking = counts.keys() - {" ", *vocabulary.pieces}
    if sum(counts[character] for character in lacking) < _NEW_SCRIPT * counts.total():
        return vocabulary
    model, learnt = (
        sentencepiece_model_pb2.ModelProto.FromString(each.content)  # type: ignore[attr-defined]
        for each in (vocabulary, learn_bpe(sentences, None, corpus_bytes))
    )
    lowest = min(piece.score for piece in model.pieces)  # So the old merges come first.
    for piece in learnt.pieces:
        if piece.type == piece.NORMAL and lacking.intersection(piece.piece):
            model.pieces.add(piece=piece.piece, score=lowest - 1 + piece.score)
    log.info(
        "The vocabulary grows by %d pieces for a new script.", len(model.pieces) - vocabulary.size
    )
    return BpeVocabulary(model.SerializeToString())


def _count_common_characters(sentences: Sequence[str]) -> int:
    """Return an upper bound on the characters that get a piece of their own."""
    counts = collections.Counter(itertools.chain.from_iterable(sentences))
    covered = itertools.accumulate(count for _, count in counts.most_common())
    enough = _CHARACTER_COVERAGE * counts.total()
    return sum(total < enough for total in covered) + 2
