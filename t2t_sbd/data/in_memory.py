"""Pairs that a Python caller holds, saved so that a run on them resumes like any other."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

from t2t_sbd import atomic
from t2t_sbd.data.digests import file_digest
from t2t_sbd.data.problem import Pair
from t2t_sbd.errors import UserError


def save_pairs(pairs: Iterable[Pair], data_dir: Path, name: str) -> Path:
    """Write pairs as JSON Lines, in a file named for its content. `name` is for messages."""
    with tempfile.NamedTemporaryFile() as spool:
        for index, pair in enumerate(pairs):
            spool.write(_line(pair, f"{name}[{index}]"))
        spool.seek(0)
        path = data_dir / "pairs" / f"{file_digest(Path(spool.name))[:10]}.jsonl"
        with atomic.publishing(path) as new, new.open("wb") as stream:
            stream.writelines(spool)
    return path


def _line(pair: Pair, name: str) -> bytes:
    try:
        source, target = () if isinstance(pair, str | dict) else pair
        (source + target).encode()  # It refuses all but text, and halves of surrogate pairs.
        return json.dumps({"source": source, "target": target}, ensure_ascii=False).encode() + b"\n"
    except (ValueError, TypeError, AttributeError):
        raise UserError(
            f"{name} must be two strings, source and target, not {pair!r:.80}."
        ) from None
