"""Read and write record files with Spark, as the Python data source `pbstream`."""

from typing import Any

import pbstream

try:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.datasource import DataSource
    from pyspark.sql.types import StructType
except ModuleNotFoundError as error:
    error.add_note("pbstream.spark needs the extra: pip install 'pbstream[spark]'")
    raise

from pbstream.spark.reading import RecordsReader, scan_of
from pbstream.spark.types import arrow_schema, spark_schema
from pbstream.spark.writing import Destination, RecordsWriter

__all__ = ["register", "save"]


def register(session: SparkSession) -> None:
    """Let this session read and write `format("pbstream")`."""
    session.dataSource.register(RecordsDataSource)


def save(frame: DataFrame, path: str, mode: str = "errorifexists", **options: Any) -> None:
    """As `frame.write.save`, which offers a Python data source only "append" and "overwrite"."""
    if mode.lower() in ("error", "errorifexists", "default", "ignore"):
        texts = {name.lower(): str(value) for name, value in options.items() if value is not None}
        if old := Destination({**texts, "path": path}).existing():
            if mode.lower() == "ignore":
                return
            raise pbstream.OutputExistsError(f'{old[0]} exists: set mode="overwrite" to replace it')
        mode = "append"
    frame.write.save(path, RecordsDataSource.name(), mode, **options)


class RecordsDataSource(DataSource):  # type: ignore[misc]
    """Spark pickles it between `schema` and `reader`, and so the source is listed only once."""

    _scan: pbstream.Scan | None = None

    @classmethod
    def name(cls) -> str:
        return "pbstream"

    def schema(self) -> StructType:
        self._scan = scan_of(self.options)
        return spark_schema(self._scan.schema)

    def reader(self, schema: StructType) -> RecordsReader:
        wanted = arrow_schema(schema)
        # Spark also sends this object with every partition, so it gives up the list of files.
        scan, self._scan = self._scan or scan_of(self.options, wanted), None
        return RecordsReader(scan, wanted, self.options)

    def writer(self, schema: StructType, overwrite: bool) -> RecordsWriter:
        return RecordsWriter(Destination(self.options), overwrite)
