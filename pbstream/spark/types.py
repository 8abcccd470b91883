"""Spark's types and Arrow's. Where Spark lacks a type, a wider one stands in for it."""

import pyarrow as pa
from pyspark.sql import types as sql

import pbstream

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
# A scan is asked for these as its `schema`, so it refuses a time that has finer digits.
_STAND_INS = {
    pa.uint32(): sql.LongType(),
    pa.uint64(): sql.DecimalType(20, 0),
    pa.timestamp("ns", "UTC"): sql.TimestampType(),
    pa.duration("ns"): sql.DayTimeIntervalType(),
}
_ARROW = {spark: arrow for arrow, spark in _SAME.items()}


def spark_schema(fields: pa.Schema | pa.StructType) -> sql.StructType:
    return sql.StructType([sql.StructField(each.name, _spark_type(each.type)) for each in fields])


def arrow_schema(fields: sql.StructType) -> pa.Schema:
    return pa.schema(
        pa.field(each.name, _arrow_type(each.dataType, each.name), each.nullable) for each in fields
    )


def _spark_type(kind: pa.DataType) -> sql.DataType:
    if pa.types.is_struct(kind):
        return spark_schema(kind)
    if pa.types.is_map(kind):
        return sql.MapType(_spark_type(kind.key_type), _spark_type(kind.item_type))
    if pa.types.is_nested(kind):
        return sql.ArrayType(_spark_type(kind.value_type))
    return _SAME[kind] if kind in _SAME else _STAND_INS[kind]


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
