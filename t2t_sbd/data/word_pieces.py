"""A BERT's word pieces as a SentencePiece vocabulary, cut down to those that a corpus uses.

BERT's own tokenizer forgets whether a space stood before a comma or after a bracket, and so cannot
write text. Here a piece that follows a space is another than the same piece without.
"""

import collections
import itertools
import math
from collections.abc import Iterable

from sentencepiece import sentencepiece_model_pb2

from t2t_sbd.data.bpe import BpeVocabulary
from t2t_sbd.data.pretrained import PretrainedBert
from t2t_sbd.data.vocabulary import Vocabulary

_SPACE = "▁"


def cut_down(bert: PretrainedBert, texts: Iterable[str], like: BpeVocabulary) -> BpeVocabulary:
    """Return the reserved pieces and bytes of `like`, and those into which BERT cuts the texts.

    They form a unigram model by their counts, which nearly always cuts a text as BERT does.
    """
    counts, unknown, texts = collections.Counter([_SPACE]), bert.words.index("[UNK]"), iter(texts)
    while chunk := [f" {text}".encode() for text in itertools.islice(texts, 10_000)]:
        found = (each.to_list() for each in bert.tokenizer.tokenize_with_offsets(chunk))
        for text, *columns in zip(chunk, *found, strict=True):
            counts.update(
                _SPACE * (text[start - 1 : start] == b" ") + text[start:end].decode(errors="ignore")
                for word, start, end in zip(*columns, strict=True)
                if word != unknown and start < end
            )
    model = sentencepiece_model_pb2.ModelProto.FromString(like.content)  # type: ignore[attr-defined]
    kept = [piece for piece in model.pieces if piece.type != piece.NORMAL]
    del model.pieces[len(kept) :]
    model.trainer_spec.model_type = model.trainer_spec.UNIGRAM
    total = counts.total()
    for piece, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        if piece:
            model.pieces.add(piece=piece, score=math.log(count / total))
    return BpeVocabulary(model.SerializeToString())


def nearest_words(bert: PretrainedBert, vocabulary: Vocabulary) -> list[int]:
    """Return for each id that of BERT's piece for it. The end token is its separator."""
    ids = {word: index for index, word in enumerate(bert.words)}
    firsts = bert.tokenizer.tokenize([piece.lstrip(_SPACE) for piece in vocabulary.pieces])
    found = []
    for piece, byte, own in zip(
        vocabulary.pieces, vocabulary.byte_values, firsts.to_list(), strict=True
    ):
        inner = [ids.get(f"##{form}") for form in (piece, piece.lower()) if piece.isalnum()]
        whole = own[0] if len(own) == 1 and byte < 0 else ids["[UNK]"]
        found.append(next(filter(None, inner), whole))
    return [ids["[PAD]"], ids["[SEP]"], *found[2:]]
