"""Record files as a Polars `LazyFrame`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Unpack

import pbstream
from pbstream.core.keywords import EngineKeywords, public

try:
    import polars as pl
    from polars.io.plugins import register_io_source
except ModuleNotFoundError as error:
    error.add_note("pbstream.polars needs the extra: pip install 'pbstream[polars]'")
    raise

if TYPE_CHECKING:
    from google.protobuf.message import Message

__all__ = ["scan"]


@public
def scan(
    source: Any, message_type: type[Message] | None = None, **options: Unpack[EngineKeywords]
) -> pl.LazyFrame:
    """A `LazyFrame` that decodes only the columns that a query uses, and stops at its limit.

    The arguments are those of `pbstream.read_batches`. The source is listed by this call.
    """
    whole = pbstream.Scan(source, message_type, **options).settled()

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, size: int | None
    ) -> Iterator[pl.DataFrame]:
        # Polars applies none of these again. Its limit counts rows before the predicate.
        for batch in whole.narrowed(columns=columns, limit=limit).batches():
            frame = pl.DataFrame(batch if columns is None else batch.select(columns))
            yield frame if predicate is None else frame.filter(predicate)

    return register_io_source(frames, schema=pl.DataFrame(whole.schema.empty_table()).schema)
