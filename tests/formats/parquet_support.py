import io

from pbstream.formats.options import ReadOptions, WriteOptions
from pbstream.formats.parquet.reading import ParquetSource
from pbstream.formats.parquet.target import ParquetTarget
from pbstream.storage.inputs import Input


def parquet_of_blocks(blocks, message_type, schema=None):
    file = io.BytesIO()
    ParquetTarget(blocks, message_type, WriteOptions(schema=schema)).write(blocks, file)
    return file


def parquet_blocks(file, name, message_type, report, rows=None, **options):
    source = ParquetSource(file, name)
    for item in source.records(
        Input(name), rows or range(source.rows), message_type, ReadOptions(**options)
    ):
        if isinstance(item, Exception):
            report(item, None)
        else:
            yield item
