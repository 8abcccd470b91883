"""Read and write record files with Spark, as the Python data source `pbstream`."""

import inspect
import json
from ast import literal_eval
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Unpack

import pyarrow as pa

import pbstream
from pbstream.core.keywords import SinkKeywords, public

try:
    from pyspark.sql import DataFrame, SparkSession, datasource
    from pyspark.sql import types as sql
except ModuleNotFoundError as error:
    error.add_note("pbstream.spark needs the extra: pip install 'pbstream[spark]'")
    raise

__all__ = ["register", "save"]

SPLIT_SIZE = 32 << 20
_TEXTS = {"where", "schema", "framing", "compression", "timestamps", "on_error"}
_LISTS = {"columns", "select", "drop", "proto", "include"}
_NAME_THE_TYPE = 'name the message type, as in .option("type", "Example")'
_CAST = 'cast the column in place of schema=, as in frame.withColumn("x", frame.x.cast("float"))'
_SAME = {
    pa.null(): sql.NullType(),
    pa.bool_(): sql.BooleanType(),
    pa.int8(): sql.ByteType(),
    pa.int16(): sql.ShortType(),
    pa.int32(): sql.IntegerType(),
    pa.int64(): sql.LongType(),
    pa.float32(): sql.FloatType(),
    pa.float64(): sql.DoubleType(),
    pa.string(): sql.StringType(),
    pa.binary(): sql.BinaryType(),
    pa.timestamp("us", "UTC"): sql.TimestampType(),
    pa.timestamp("us"): sql.TimestampNTZType(),
    pa.duration("us"): sql.DayTimeIntervalType(),
}
# For types that Spark lacks. A scan is asked for these, so it refuses a time with finer digits.
_STAND_INS = {
    pa.uint32(): sql.LongType(),
    pa.uint64(): sql.DecimalType(20, 0),
    pa.timestamp("ns", "UTC"): sql.TimestampType(),
    pa.duration("ns"): sql.DayTimeIntervalType(),
}
_ARROW = {spark: arrow for arrow, spark in _SAME.items()}


class SaveKeywords(SinkKeywords, total=False):
    type: str
    proto: str
    include: str


def register(session: SparkSession) -> None:
    """Let this session read and write `format("pbstream")`."""
    session.dataSource.register(RecordsDataSource)


@public
def save(
    frame: DataFrame, path: str, mode: str = "errorifexists", **options: Unpack[SaveKeywords]
) -> None:
    """As `frame.write.save`, which offers a Python data source only "append" and "overwrite"."""
    if mode.lower() in ("error", "errorifexists", "default", "ignore"):
        texts = {name.lower(): str(value) for name, value in options.items() if value is not None}
        if old := _made(pbstream.Destination, {**texts, "path": path}).existing():
            if mode.lower() == "ignore":
                return
            raise pbstream.OutputExistsError(f'{old[0]} exists: set mode="overwrite" to replace it')
        mode = "append"
    frame.write.save(path, RecordsDataSource.name(), mode, **options)


class RecordsDataSource(datasource.DataSource):  # type: ignore[misc]
    """Spark pickles it between `schema` and `reader`, and so the source is listed only once."""

    _scan: pbstream.Scan | None = None

    @classmethod
    def name(cls) -> str:
        return "pbstream"

    def schema(self) -> sql.StructType:
        self._scan = scan = self._settled()
        return _spark_type(pa.struct(scan.schema))

    def reader(self, schema: sql.StructType) -> "RecordsReader":
        wanted, size = arrow_schema(schema), self.options.get("split_size", str(SPLIT_SIZE))
        if not size.isdecimal() or not int(size):
            raise pbstream.Error(f"the option 'split_size' is a number of bytes, not {size!r}")
        added = ["filename"] * (self.options.get("with_filename", "").lower() == "true")
        own = pa.schema(field for field in wanted if field.name not in added)
        # Spark also sends this object with every partition, so it gives up the list of files.
        scan = self._scan or self._settled(schema=own)
        self._scan = None
        return RecordsReader(scan.narrowed(schema=wanted).tasks(int(size)), wanted.names)

    def writer(self, schema: sql.StructType, overwrite: bool) -> "RecordsWriter":
        if "overwrite" in self.options or "schema" in self.options:
            raise pbstream.Error("in Spark, mode() and cast() stand for overwrite and schema")
        return RecordsWriter(_made(pbstream.Destination, self.options, overwrite=overwrite))

    def _settled(self, **others: Any) -> pbstream.Scan:
        with _advising("message_type", _NAME_THE_TYPE):
            scan: pbstream.Scan = _made(pbstream.Scan, self.options, **others)
            return scan.settled()


class RecordsReader(datasource.DataSourceReader):  # type: ignore[misc]
    def __init__(self, tasks: list[Any], names: list[str]) -> None:
        self._tasks, self._names = tasks, names

    def __getstate__(self) -> dict[str, Any]:
        """Spark sends the reader with every partition, so the others stay behind."""
        return {"_names": self._names}

    def partitions(self) -> list[datasource.InputPartition]:
        return [datasource.InputPartition(task) for task in self._tasks or [None]]

    def read(self, partition: datasource.InputPartition) -> Iterator[pa.RecordBatch]:
        for batch in partition.value.batches() if partition.value else ():
            yield batch.select(self._names)


class RecordsWriter(datasource.DataSourceArrowWriter):  # type: ignore[misc]
    """Every attempt stages parts of its own. Spark passes on one attempt's for each partition."""

    def __init__(self, destination: pbstream.Destination) -> None:
        self._destination, self._sink = destination, destination.begin()

    def write(self, iterator: Iterator[pa.RecordBatch]) -> datasource.WriterCommitMessage:
        message = datasource.WriterCommitMessage()
        with _advising("schema", _CAST):
            message.parts = self._sink.stage([iterator])
        return message

    def commit(self, messages: Sequence[Any]) -> None:
        try:
            self._destination.publish(part for message in messages for part in message.parts)
        finally:
            self._sink.close()

    def abort(self, messages: Sequence[Any]) -> None:
        self._sink.close()


@contextmanager
def _advising(option: str, advice: str) -> Iterator[None]:
    """Add `advice` to an error that names this option, which Spark does not take."""
    try:
        yield
    except pbstream.Error as error:
        if any(named.name == option for named in error.options):
            error.add_note(f"In Spark, {advice}")
        raise


def _made(kind: Any, texts: Mapping[str, str], **others: Any) -> Any:
    """A `Scan` or a `Destination`, from options that Spark hands over as text."""
    known = _LISTS.union(inspect.signature(kind).parameters) - _TEXTS
    options = {name: _value(name, text) if name in known else text for name, text in texts.items()}
    if not (path := json.loads(options.pop("paths", "null")) or options.pop("path", None)):
        raise pbstream.Error("give load or save a path")
    if kind is pbstream.Scan:
        options.pop("split_size", None)
    message_type = None
    if name := options.pop("type", None):
        proto, include = options.pop("proto", None), options.pop("include", ())
        message_type = pbstream.message_type(name, proto, include=include)
    elif "proto" in options or kind is not pbstream.Scan:
        raise pbstream.Error(_NAME_THE_TYPE)
    return kind(path, message_type, **{**options, **others})


def _value(name: str, text: str) -> Any:
    if name in _LISTS and not text.startswith("["):
        return [item.strip() for item in text.split(",")]
    if name == "max_bytes" and not text.isdigit():
        return text
    try:
        return literal_eval(text.title() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError):  # the text is not quoted, as it may hold credentials
        raise pbstream.Error(f"the option {name!r} takes a Python literal, true or false") from None


def _spark_type(kind: pa.DataType) -> Any:
    if pa.types.is_struct(kind):
        return sql.StructType([sql.StructField(each.name, _spark_type(each.type)) for each in kind])
    if pa.types.is_map(kind):
        return sql.MapType(_spark_type(kind.key_type), _spark_type(kind.item_type))
    if pa.types.is_nested(kind):
        return sql.ArrayType(_spark_type(kind.value_type))
    return _SAME[kind] if kind in _SAME else _STAND_INS[kind]


def arrow_schema(fields: sql.StructType) -> pa.Schema:
    return pa.schema(pa.field(f.name, _arrow_type(f.dataType, f.name), f.nullable) for f in fields)


def _arrow_type(kind: sql.DataType, name: str) -> pa.DataType:
    if isinstance(kind, sql.StructType):
        return pa.struct(arrow_schema(kind))
    if isinstance(kind, sql.MapType):
        value = pa.field("value", _arrow_type(kind.valueType, name), kind.valueContainsNull)
        return pa.map_(_arrow_type(kind.keyType, name), value)
    if isinstance(kind, sql.ArrayType):
        return pa.list_(pa.field("element", _arrow_type(kind.elementType, name), kind.containsNull))
    if isinstance(kind, sql.DecimalType):
        return pa.decimal128(kind.precision, kind.scale)
    if kind not in _ARROW:
        raise pbstream.Error(f"column {name!r} cannot be read as {kind.simpleString()}")
    return _ARROW[kind]
