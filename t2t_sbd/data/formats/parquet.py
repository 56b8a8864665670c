"""Parquet, as Hugging Face and pandas write it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from t2t_sbd.data.compression import open_bytes
from t2t_sbd.data.formats.records import NESTED, REMEDY, Field, choose_fields
from t2t_sbd.data.formats.rows import Row
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.lines import compose
from t2t_sbd.errors import UserError, import_extra

_BATCH_ROWS = 4096
_BUFFER_BYTES = 1 << 20  # Without one, a whole row group is read at once.


def read_parquet(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield each row's pair. Only the two columns are read, a batch at a time."""
    arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    with open_bytes(path) as stream:
        try:
            file = parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            names = [".".join(field) for field in _fields(path, selection, file.schema_arrow)]
            for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
                table = arrow.Table.from_batches([batch]).flatten()
                sides = (table[name].cast(arrow.large_string()).to_pylist() for name in names)
                for source, target in zip(*sides, strict=True):
                    yield source and compose(source), target and compose(target)
        except (arrow.ArrowException, OSError, UnicodeError) as error:
            raise UserError(
                f"{path} cannot be read as Parquet with two columns of text ({error!s:.150}). "
                "Fetch it again, or choose others with --columns."
            ) from None


def _fields(path: Path, selection: Selection, schema: Any) -> list[Field]:
    nested = [field.name for top in schema if top.name == NESTED for field in _members(top.type)]
    flat = [name for name in schema.names if not (nested and name == NESTED)]
    if fields := choose_fields(path, selection, flat, nested, ordered=True):
        return fields
    raise UserError(f"{path} has the columns {', '.join([*flat, *nested]):.200}. {REMEDY}")


def _members(kind: Any) -> list[Any]:
    return [kind.field(index) for index in range(kind.num_fields)]
