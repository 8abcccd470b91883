from pbstream.formats.options import ReadOptions
from pbstream.formats.parquet.reading import ParquetSource


def parquet_blocks(file, name, message_type, report, rows=None, **options):
    source = ParquetSource(file, name)
    for item in source.records(rows or range(source.rows), message_type, ReadOptions(**options)):
        if isinstance(item, Exception):
            report(item, None)
        else:
            yield item
