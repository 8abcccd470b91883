"""Storage through Beam's `FileSystems`, so that the workers' credentials and options apply."""

from __future__ import annotations

import glob
import os
from typing import Any, BinaryIO, cast

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from pbstream.core.errors import Error
from pbstream.reading.sources import each_source, resolve
from pbstream.storage.filesystem import LOCAL, Entry, FileSystem, join
from pbstream.storage.inputs import Input


class BeamFileSystem(FileSystem):
    """Whatever Beam has a driver for. Beam lists only files, so folders are worked out here."""

    def entry(self, path: str) -> Entry | None:
        is_top = "/" not in path.partition("://")[2]
        if not is_top and not path.endswith("/") and FileSystems.exists(path):
            driver = FileSystems.get_filesystem(path)
            if not (driver.has_dirs() and _below(path, 1)):
                entry = _entry(driver.metadata(path))
                if driver.scheme() in ("s3", "gs"):  # as fsspec has it, and so an index's stamp
                    return entry._replace(version=driver.checksum(path).strip('"'))
                return entry
        return Entry(path, None, is_folder=True) if _below(path, 1) else None

    def list(self, folder: str) -> dict[str, Entry]:
        folder = join(folder, "")
        entries: dict[str, Entry] = {}
        for found in _below(folder):
            name, slash, _ = found.path[len(folder) :].partition("/")
            if name and slash:
                entries.setdefault(name, Entry(folder + name, None, is_folder=True))
            elif name:
                entries[name] = _entry(found)
        return entries

    def open(self, path: str) -> BinaryIO:
        try:
            file = FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
        except Exception as error:  # each driver has its own word for a missing file
            if isinstance(error, FileNotFoundError) or FileSystems.exists(path):
                raise
            raise FileNotFoundError(path) from error
        return cast(BinaryIO, file)

    def create(self, path: str) -> BinaryIO:
        file = FileSystems.create(path, compression_type=CompressionTypes.UNCOMPRESSED)
        return cast(BinaryIO, file)

    def finish(self, file: BinaryIO, *, durable: bool = True) -> None:
        # Beam ends an empty upload with no part at all, which S3 refuses.
        uploader = getattr(getattr(file, "raw", None), "_uploader", None)
        if uploader and hasattr(uploader, "_write_to_s3") and not file.tell():
            uploader._write_to_s3(b"")
        file.close()

    def write_bytes(self, path: str, data: bytes) -> None:
        if FileSystems.get_filesystem(path).has_dirs():
            super().write_bytes(path, data)
        else:  # an object appears whole or not at all
            file = self.create(path)
            file.write(data)
            self.finish(file)

    def rename(self, path: str, new_path: str) -> None:
        self._make_room(new_path)
        FileSystems.rename([path], [new_path])

    def copy(self, path: str, new_path: str) -> None:
        """Copy a file over whatever is there."""
        self._make_room(new_path)
        # The S3 driver returns its failures.
        for *_, failure in FileSystems.copy([path], [new_path]) or ():
            if failure:
                raise OSError(f"{path} could not be copied to {new_path}: {failure}")

    def remove(self, path: str) -> None:
        paths = [found.path for found in _below(path)]
        paths += [path] * FileSystems.exists(path)
        if FileSystems.get_scheme(path) == "gs":  # whose driver takes these for patterns
            paths = [glob.escape(each) for each in paths]
        FileSystems.delete(paths)

    def _make_room(self, path: str) -> None:
        """An object store replaces a file in one step; HDFS and its like refuse to."""
        if FileSystems.get_filesystem(path).has_dirs():
            self.remove(path)


BEAM = BeamFileSystem()


def _below(folder: str, limit: int | None = None) -> Any:
    return FileSystems.match([glob.escape(join(folder, "")) + "**"], [limit])[0].metadata_list


def _entry(found: Any) -> Entry:
    return Entry(found.path, found.size_in_bytes, str(int(found.last_updated_in_seconds)))


def locate(path: str) -> tuple[FileSystem, str]:
    """A `Locator`. Local files are left to pbstream, which syncs them and renames atomically."""
    path = path.removeprefix("file://")
    if not FileSystems.get_scheme(path):
        return LOCAL, path
    try:
        FileSystems.get_filesystem(path)
    except ValueError as error:
        raise Error(
            f"{path}: Beam has no driver for this storage: install its extra, as with "
            '`pip install "apache-beam[gcp]"` (or aws, azure, hadoop)'
        ) from error
    return BEAM, path


def portable_path(path: object) -> str:
    """A name that means the same to a worker, whatever folder that runs in."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise Error(f"on Beam, sources and targets are paths or URLs, not {path!r:.80}")
    name = os.fsdecode(path).removeprefix("file://")
    if FileSystems.get_scheme(name):
        return name
    return os.path.join(os.getcwd(), os.path.expanduser(name)).replace(os.sep, "/")


def portable_paths(source: Any) -> list[str]:
    return [portable_path(one) for one in each_source(source)]


def find_files(source: str | list[str]) -> list[Input]:
    """The files of a source, each reported as lineage."""
    inputs = resolve(source, locate)
    for input in inputs:
        if not input.shared:
            raise Error(f"{input.name} is a pipe or a device, and Beam's workers need files")
        FileSystems.report_source_lineage(input.name)
    return inputs
