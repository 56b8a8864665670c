"""The two reserved ids that every vocabulary and every model agree on."""

PAD = 0
EOS = 1
