"""Where the storage tests run."""

import pytest

import pbstream
from pbstream.storage import locating

OBJECT_STORES = "gcs s3 azure"


class Place:
    """A new bucket on a store, and pbstream's ways to it by one route."""

    def __init__(self, store, on_beam):
        self.store, self.on_beam, self.proxy = store, on_beam, store.proxy
        self.bucket = store.new_bucket()
        self.root = store.root(self.bucket, on_beam)
        self.flags = ["--runner=FnApiRunner", *store.beam_flags]

    def __truediv__(self, key):
        return f"{self.root}/{key}"

    def put(self, key, data, **marks):
        self.store.put(self.bucket, key, data, **marks)

    def contents(self):
        return {key: self.store.get(self.bucket, key) for key in self.keys()}

    def keys(self):
        return sorted(self.store.keys(self.bucket))

    @property
    def locator(self):
        if not self.on_beam:
            return locating.locate
        from apache_beam.io.filesystems import FileSystems
        from apache_beam.options.pipeline_options import PipelineOptions

        from pbstream.beam.filesystem import locate

        if FileSystems._pipeline_options is not getattr(self.store, "options", object()):
            self.store.options = getattr(self.store, "options", None) or PipelineOptions(self.flags)
            FileSystems.set_options(self.store.options)
        return locate

    def inputs(self, source, **options):
        from pbstream.reading.sources import resolve

        return resolve(source, self.locator, **options)

    def reader(self, source, **options):
        return pbstream.read(self.inputs(source), **options)

    def read(self, source, **options):
        return list(self.reader(source, **options))

    def convert(self, source, target, message_type=None, flags=(), **options):
        if not self.on_beam:
            return pbstream.convert(source, target, message_type, **options)
        from pbstream.beam import run_convert

        return run_convert(source, target, message_type, [*self.flags, *flags], **options)


def on(stores="disk gcs s3 azure hdfs", routes="fsspec beam"):
    cases = [
        pytest.param((store, route), id=f"{store}-{route}", marks=pytest.mark.slow)
        for store in stores.split()
        for route in routes.split()
    ]
    return pytest.mark.parametrize("place", cases, indirect=True)
