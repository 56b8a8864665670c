"""Tokens that search may not write: those that would break UTF-8, or carry a loop on."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from t2t_sbd.tokens import PAD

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
_PERIODS = np.arange(1, 17, dtype="int32")
_MOST_REPEATED = np.where(_PERIODS < 3, 3 * _PERIODS, np.where(_PERIODS < 8, 2 * _PERIODS, 14))
"""By the length of a unit: how many tokens in a row may not all equal the one a unit before. So a
short unit cannot come four times running, a longer one three times, and a phrase hardly twice."""


class Constraints:
    """Each hypothesis has a state, int32 [..., 33].

    It holds the state of UTF-8, the last 16 tokens, and for each period how many more tokens may
    repeat the one that far back.

    Args:
        byte_values: for each id, the byte that it stands for, or -1.
        unwritten: ids that spell nothing.
    """

    def __init__(self, byte_values: Sequence[int], unwritten: Sequence[int]) -> None:
        values = np.array(byte_values)
        self._moves = np.full((len(_UTF8), len(values)), -1, "int32")
        self._moves[0, values < 0x80] = 0
        for state, ranges in enumerate(_UTF8):
            for low, high, following in ranges:
                self._moves[state, (low <= values) & (values <= high)] = following
        self._moves[:, unwritten] = -1

    def allowance(self, source: tf.Tensor) -> tf.Tensor:
        """Return [batch, 16]: the limits for each source, which grow if it repeats itself."""
        places = tf.range(tf.shape(source)[1])
        padded = tf.pad(source, [[0, 0], [len(_PERIODS), 0]])
        earlier = tf.gather(padded, len(_PERIODS) + places - _PERIODS[:, None], axis=1)
        same = (earlier == source[:, None]) & (source[:, None] != PAD)  # [batch, period, place]
        # A stretch of equal neighbours shares its count of earlier differences.
        sums = tf.cumsum(tf.cast(~same, tf.int32), axis=2)
        runs = places - tf.searchsorted(sums, sums)
        longest = tf.reduce_max(tf.where(runs >= _PERIODS[:, None], runs, 0), axis=[1, 2])
        return _MOST_REPEATED.astype("int32") + 2 * longest[:, None]

    def start(self, allowance: tf.Tensor, beam: int) -> tf.Tensor:
        """Return the states [batch, beam, 33] before the first token."""
        state = tf.concat([0 * allowance[:, :1], 0 * allowance - 1, allowance], axis=1)
        return tf.tile(state[:, None], [1, beam, 1])

    def forbids(self, states: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        """Return which of tokens [rows or 1, count] may not follow states [rows, 33]."""
        utf8, recent, room = _unpack(states)
        looping = tf.reduce_max(tf.where(room <= 1, recent, -1), axis=-1, keepdims=True)
        return (self._move(utf8, tokens) < 0) | (tokens == looping)

    def advance(self, states: tf.Tensor, tokens: tf.Tensor, allowance: tf.Tensor) -> tf.Tensor:
        """Return the states [batch, beam, 33] after tokens [batch, beam]."""
        (utf8, recent, room), tokens = _unpack(states), tokens[:, :, None]
        room = tf.where(recent == tokens, room - 1, allowance[:, None])
        utf8 = tf.maximum(0, self._move(utf8, tokens))  # A prefix may force any token.
        return tf.concat([utf8, tokens, recent[:, :, :-1], room], axis=2)

    def _move(self, utf8: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._moves.ravel(), utf8 * self._moves.shape[1] + tokens)


def _unpack(states: tf.Tensor) -> list[tf.Tensor]:
    return tf.split(states, [1, len(_PERIODS), len(_PERIODS)], axis=-1)
