"""Tokens that search may not write: a broken character, a loop, or a placeholder too many."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.text.patterns import PLACEHOLDERS
from t2t_sbd.tokens import EOS, PAD

# The ranges of a valid next byte, in each state of the Unicode Standard's table 3-7, and where they
# lead. State 0 is between characters, where any piece but a byte over 127 may come too.
_UTF8 = [
    [
        *((0xC2, 0xDF, 1), (0xE0, 0xE0, 4), (0xE1, 0xEC, 2), (0xED, 0xED, 5), (0xEE, 0xEF, 2)),
        *((0xF0, 0xF0, 6), (0xF1, 0xF3, 3), (0xF4, 0xF4, 7)),
    ],
    *([[(0x80, 0xBF, left)] for left in range(3)]),
    *([(0xA0, 0xBF, 1)], [(0x80, 0x9F, 1)], [(0x90, 0xBF, 2)], [(0x80, 0x8F, 2)]),
]
# The same from a character's last byte to its first, in states from 8, which is between characters.
_BACKWARD = len(_UTF8)
_UTF8 += [
    [(0x80, 0xBF, 9)],
    [(0xC2, 0xDF, 8), (0x80, 0x9F, 10), (0xA0, 0xBF, 11)],
    [(0xE1, 0xEF, 8), (0x80, 0x8F, 12), (0x90, 0xBF, 13)],
    [(0xE0, 0xEC, 8), (0xEE, 0xEF, 8), (0x80, 0x8F, 12), (0x90, 0xBF, 13)],
    [(0xF1, 0xF4, 8)],
    [(0xF0, 0xF3, 8)],
]
_PERIODS = np.arange(1, 17, dtype="int32")
_MOST_REPEATED = np.where(_PERIODS < 3, 3 * _PERIODS, np.where(_PERIODS < 8, 2 * _PERIODS, 14))
"""By the length of a unit: how many tokens in a row may not all equal the one a unit before. So a
short unit cannot come four times running, a longer one three times, and a phrase hardly twice."""
_TOKEN_COST, _ZERO_COST = 4, 1  # Zeros use the allowance up more slowly: a million has six.
_CHANCES = 2  # A hypothesis that runs into a limit more often than this is made to end.
_FIELDS = [1, 1, 1, len(_PERIODS), len(_PERIODS)]


class Constraints:
    """Each hypothesis has a state of 35 integers, which search moves along with it.

    They are the state of UTF-8, the placeholders that may not come as bits, how often it has run
    into a limit, its last 16 tokens, and for each period what is left of its allowance for
    repeating the token that far back.

    Args:
        byte_values: for each id, the byte that it stands for, or -1.
        unwritten: ids that may never come.
        zeros: ids that spell only zeros.
    """

    def __init__(
        self, byte_values: Sequence[int], unwritten: Sequence[int], zeros: Sequence[int] = ()
    ) -> None:
        values = np.array(byte_values)
        self._moves = np.full((len(_UTF8), len(values)), -1, "int32")
        self._moves[0, values < 0x80], self._moves[_BACKWARD, values < 0x80] = 0, _BACKWARD
        for state, ranges in enumerate(_UTF8):
            for low, high, following in ranges:
                self._moves[state, (low <= values) & (values <= high)] = following
        self._moves[:, unwritten] = -1
        self._costs = np.full(len(values), _TOKEN_COST, "int32")
        self._costs[list(zeros)] = _ZERO_COST
        self._bits = np.zeros(len(values), "int32")
        for bit, placeholder in enumerate(PLACEHOLDERS):
            self._bits[values == ord(placeholder)] = 1 << bit

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "Constraints":
        """Return a vocabulary's. Of the control characters, only placeholders may be written."""
        values = vocabulary.byte_values
        controls = [i for i, b in enumerate(values) if 0 <= b < 0x20 and chr(b) not in PLACEHOLDERS]
        pieces = (chr(b) if b >= 0 else p for p, b in zip(vocabulary.pieces, values, strict=True))
        zeros = [index for index, piece in enumerate(pieces) if set(piece) == {"0"}]
        return cls(values, [*vocabulary.UNWRITTEN, *controls], zeros)

    def allowance(self, source: tf.Tensor) -> tf.Tensor:
        """Return [batch, 16]: the limits for each source, which grow if it repeats itself."""
        places = tf.range(tf.shape(source)[1])
        padded = tf.pad(source, [[0, 0], [len(_PERIODS), 0]])
        earlier = tf.gather(padded, len(_PERIODS) + places - _PERIODS[:, None], axis=1)
        same = (earlier == source[:, None]) & (source[:, None] != PAD)  # [batch, period, place]
        # The places of one stretch of repetition share their count of earlier differences.
        sums = tf.cumsum(tf.cast(~same, tf.int32), axis=2)
        runs = places - tf.searchsorted(sums, sums)
        runs = tf.where(runs >= np.maximum(2, _PERIODS)[:, None], runs, 0)  # Not a double letter.
        longest = tf.reduce_max(runs * tf.gather(self._costs, source)[:, None], axis=[1, 2])
        return _TOKEN_COST * _MOST_REPEATED.astype("int32") + 2 * longest[:, None]

    def start(
        self, source: tf.Tensor, allowance: tf.Tensor, beam: int, backward: tf.Tensor
    ) -> tf.Tensor:
        """Return the first states [batch, beam, 35], given which rows [batch] run backward."""
        zeros = 0 * allowance[:, :1]
        absent = -1 - tf.reduce_sum(tf.gather(self._bits, source), axis=1, keepdims=True)
        utf8 = _BACKWARD * tf.cast(backward[:, None], tf.int32)
        state = tf.concat([utf8, absent, zeros, 0 * allowance - 1, allowance], axis=1)
        return tf.tile(state[:, None], [1, beam, 1])

    def forbids(self, states: tf.Tensor, tokens: tf.Tensor, short: tf.Tensor) -> tf.Tensor:
        """Return which of tokens [rows or 1, count] may not follow states [rows, 35].

        A row that is `short` [rows, 1] may not end, unless it must.
        """
        utf8, absent, strikes, recent, room = tf.split(states, _FIELDS, axis=1)
        looping = tf.reduce_max(tf.where(room <= _TOKEN_COST, recent, -1), axis=1, keepdims=True)
        surplus = tf.bitwise.bitwise_and(absent, tf.gather(self._bits, tokens)) != 0
        must_end = (strikes > _CHANCES) & (utf8 % _BACKWARD == 0)
        ill_timed = tf.where(tokens == EOS, short & ~must_end, must_end)
        return (self._move(utf8, tokens) < 0) | (tokens == looping) | surplus | ill_timed

    def advance(self, states: tf.Tensor, tokens: tf.Tensor, allowance: tf.Tensor) -> tf.Tensor:
        """Return the states [batch, beam, 35] after tokens [batch, beam]."""
        utf8, absent, strikes, recent, room = tf.split(states, _FIELDS, axis=2)
        tokens = tokens[:, :, None]
        # A prefix may force any token.
        utf8 = tf.maximum(utf8 // _BACKWARD * _BACKWARD, self._move(utf8, tokens))
        absent = tf.bitwise.bitwise_or(absent, tf.gather(self._bits, tokens))
        room = tf.where(recent == tokens, room - tf.gather(self._costs, tokens), allowance[:, None])
        strikes += tf.cast(tf.reduce_min(room, axis=2, keepdims=True) <= _TOKEN_COST, tf.int32)
        return tf.concat([utf8, absent, strikes, tokens, recent[:, :, :-1], room], axis=2)

    def _move(self, utf8: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._moves.ravel(), utf8 * self._moves.shape[1] + tokens)
