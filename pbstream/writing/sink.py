"""`Sink`: one output, from its first part to its commit, for every front and engine."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack

from pbstream.core.errors import Error, option
from pbstream.core.keywords import SinkKeywords, picked, public
from pbstream.core.threads import core_count, ordered_map
from pbstream.formats.options import WriteOptions
from pbstream.messages.parsing import needed_type
from pbstream.steps.base import Findings, Step
from pbstream.storage.disk import LOCAL
from pbstream.storage.filesystem import FileSystem, join
from pbstream.storage.locating import Locator, is_path, locate, locate_given, locator_for, path_text
from pbstream.storage.names import Name
from pbstream.storage.output import Output, Stream, Target, output_for, unique_name
from pbstream.storage.templates import Template
from pbstream.writing.encoding import Encoding, StreamFile
from pbstream.writing.part_writer import PartWriter
from pbstream.writing.parts import Part, PartFile
from pbstream.writing.shards import Shard, Staged, build_file, commit_files, shards_of

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from pbstream.columns.encode.encoder import Encoder

UPLOAD_MEMORY = 256 << 20


class Sink:
    """An output that many workers write, and that appears whole or not at all. It pickles.

    Call `begin` once; `part` on workers; `lay_out` with the parts of the attempts that count;
    `build` for each shard, anywhere; then `commit` and `close`. Any call may be repeated, and
    `with` calls the first and the last. The arguments are those of `Writer`, but existing output is
    refused unless `overwrite` is set.

    If the target has `{name}`s, parts come from `partition(...).part()`. The other calls are made
    on this sink, and commit all the partitions at once.

    Attributes:
        template: The target, if it has `{name}`s.
        label: The partition that it writes, if it is from `partition`.
        checks_names: False if its records are only some of those that `schema` is for.
        optional: The names in `schema` that need not occur, where there is a `defaults` option.
    """

    checks_names = True
    optional: frozenset[str] | None = None

    @public
    def __init__(
        self,
        target: str | os.PathLike[str],
        message_type: type[Message] | None = None,
        **options: Unpack[SinkKeywords],
    ) -> None:
        writing = picked(WriteOptions, {**options, "message_type": message_type})
        locator = locator_for(options.get("storage_options"))
        vars(self).update(vars(Sink.of(target, writing, locator, run=unique_name())))

    @classmethod
    def of(
        cls,
        target: Target,
        options: WriteOptions,
        locator: Locator = locate,
        *,
        run: str | None = None,
        keeps_work: bool = False,
        is_account: bool = False,
        replaces_file: bool = False,
    ) -> Self:
        """A sink with any options. Making one writes nothing.

        Args:
            run: Tells this run from others, if its steps are spread over machines. Without it, one
                process holds the output's lock from `begin` to `close`.
            keeps_work: Whether finished parts outlast a failure.
            is_account: Whether it holds dead letters, which are committed before the records.
            replaces_file: Whether a single file is replaced even without `overwrite`, as by `open`.
        """
        sink = cls.__new__(cls)
        sink._settle(target, options, locator, run)
        if replaces_file and not (sink._filesystem and Name.parse(sink.path).sharded):
            sink.options = replace(sink.options, overwrite=True)
        sink.keeps_work, sink.is_account = keeps_work, is_account
        return sink

    def _settle(
        self, target: Target, options: WriteOptions, locator: Locator, run: str | None
    ) -> None:
        self.run, self._given = run, options
        self.keeps_work = self.is_account = self._has_begun = False
        self._scratch: str | None = None
        self._filesystem: FileSystem | None = None
        if is_path(target) and path_text(target):
            self._filesystem, self.path = locate_given(target, locator)
        else:
            self.output = output_for(target, overwrite=options.overwrite)
            self.path = self.output.path
        self.template = Template.of(self.path) if self._filesystem else None
        self.label: str | None = None
        self.count = Name.parse(self.path).count if self._filesystem else 1
        if (options.max_records or options.max_bytes) and self.count is not None:
            bounds = f"{option('max_records')} and {option('max_bytes')}"
            raise Error(f"{bounds} need a target with @* in it, as in out@*.tfrecord")
        self.options = options if options.append else options.for_target(self.path)

    @cached_property
    def output(self) -> Output | Stream:
        filesystem = self._filesystem
        assert filesystem is not None
        output = output_for(
            self.path, overwrite=self.options.overwrite, locator=lambda path: (filesystem, path)
        )
        if self.run is None:
            return output
        if isinstance(output, Stream):
            raise Error(f"{self.path} is a pipe or a device, and workers need files")
        from pbstream.storage.shared_output import SharedOutput

        return SharedOutput(filesystem, self.path, overwrite=self.options.overwrite, run=self.run)

    @cached_property
    def row_encoder(self) -> Encoder:
        from pbstream.columns.encode.encoder import Encoder

        options = self.options
        message_type = needed_type(options.message_type, "writing columns")
        return Encoder(message_type, schema=options.schema, allow_partial=options.allow_partial)

    @cached_property
    def casts(self) -> Step | None:
        """Looks for the names in `schema` among records' features."""
        if self.options.schema is None or not self.checks_names:
            return None
        from pbstream.steps.casts import NoticeCasts

        return NoticeCasts(self.options.schema, self.options.message_type, self.optional)

    @property
    def names(self) -> list[str]:
        """The names in braces in the target."""
        return self.template.names if self.template else []

    @property
    def is_direct(self) -> bool:
        """Whether records go straight to the target, so that one writer must have them all."""
        is_stream = isinstance(self.output, Stream) and self.options.format.part_framing
        return bool(self.options.append or is_stream)

    def changed(self, **options: Any) -> Sink:
        """The same output of the same run, with other options of writing."""
        sink = copy(self)
        sink._given = replace(self._given, **options)
        sink.options = replace(self.options, **options)
        return sink

    def partition(self, **values: object) -> Sink:
        """For the parts of one partition. A value is text, a number, or None if it is unknown."""
        return self.labelled(self._with_names(values).label(values))

    def labelled(self, label: str) -> Sink:
        """As `partition`, for a label that the template has given."""
        assert self.template is not None
        path = self.template.folder + str(self.template.name_of(label))
        own, whole = self._given.for_target(path), self._given.for_target(self.path)
        if (own.framing, own.compression) != (whole.framing, whole.compression):
            raise Error(f"{path}: a value cannot choose the format: end the target with its suffix")
        _ = self.output  # which all partitions share
        sink = copy(self)
        sink.label = label
        return sink

    def filled(self, **values: object) -> Sink:
        """Another output of this run, with a commit of its own. Some `{name}`s may be left."""
        path = self._with_names(values).filled(values)
        return Sink.of(path, self._given, self.locator, run=self.run)

    def locator(self, path: str) -> tuple[FileSystem, str]:
        """A `Locator` for other names on its storage. Those lack the credentials of its URL."""
        assert self._filesystem is not None
        return self._filesystem, path

    def _with_names(self, names: Iterable[str]) -> Template:
        if (lacking := [name for name in names if name not in self.names]) or not self.template:
            raise Error(f"{self.path}: this target has no {{{(lacking or ['name'])[0]}}} to fill")
        return self.template

    def begin(self, *, has_workers: bool = False) -> None:
        """Complete the commit of any run that died, and refuse output that may not be replaced.

        Args:
            has_workers: Whether this machine's workers will make parts that are then copied. They
                wait on its disk if they would otherwise have to travel.
        """
        output = self.output
        if isinstance(output, Output) and not self.options.append:
            output.begin(keep_work=self.keeps_work)
            self._has_begun = True
            files = output.filesystem
            if self.keeps_work and not files.shared:
                raise Error(f"{self.path}: resume needs a target that outlives this process")
            is_near = files.is_local or (files.shared and (self.keeps_work or output.name.sharded))
            if is_near or not has_workers:
                return
        elif self.is_direct and not has_workers:
            return
        import tempfile

        self._scratch = tempfile.mkdtemp(prefix="pbstream-")

    def __enter__(self) -> Self:
        self.begin()
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def part(self) -> PartWriter:
        """A writer for one attempt at some of the records."""
        return PartWriter(self)

    def stage(self, tables: Iterable[Any]) -> list[Part]:
        """One whole attempt: the parts of these tables, each as `write_batches` takes it."""
        with self.part() as writer:
            for table in tables:
                writer.write_batches(table)
        return writer.parts

    def new_file(
        self,
        name: str,
        encoding: Encoding | None = None,
        *,
        is_whole: bool = False,
        threads: int | None = None,
    ) -> Any:
        """Open a file for a `PartWriter`, or with an `encoding` for a worker's own use."""
        output, options = self.output, self.options
        if self.names and self.label is None and encoding is None:
            raise Error(f"{self.path}: nothing fills {{{self.names[0]}}} in this target")
        if is_whole and self.is_direct:
            return self._direct_file()
        is_final = encoding is None and options.format.part_framing is not None
        is_final &= self.count is None or (is_whole and self.count == 1)
        files, path = self.scratch(name)
        if is_whole and isinstance(output, Output):
            files, path = output.filesystem, output.staged(name)
        file = PartFile(
            files if is_final or self.keeps_work else files.for_scratch(),
            path,
            encoding or Encoding.of(options),
            threads=threads if is_whole else 1,
            durable=self.keeps_work,
        )
        file.part = file.part._replace(partition=self.label or "")
        return file

    def scratch(self, name: str) -> tuple[FileSystem, str]:
        """Where a file of this name may wait until `close`."""
        if isinstance(self.output, Output) and not self._scratch:
            return self.output.filesystem, self.output.staged(name)
        return LOCAL, join(self._scratch or "", name)

    def typed(self, parts: list[Part], types: Sequence[type[Message]]) -> list[Part]:
        """The parts, marked with their records' classes if the format will need them."""
        if self.options.format.part_framing:
            return parts
        from pbstream.messages.portable import make_picklable

        for message_type in types:
            make_picklable(message_type)
        return [part._replace(types=tuple(types)) for part in parts]

    def confirm(self, attempt: str) -> None:
        """Raise if the run has ended meanwhile, and then remove the files named for `attempt`."""
        if isinstance(self.output, Output):
            self.output.confirm(attempt)

    def lay_out(self, parts: Sequence[Part], expected: Iterable[str] = ()) -> list[Shard]:
        """The files that these parts are to become, with the records in this order.

        Args:
            expected: The labels of partitions that are written even if they have no part.
        """
        found = Findings()
        for part in parts:
            found.add(Findings(seen=part.seen or {}))
        self.check_schema(found)
        return [] if self.is_direct else shards_of(self, parts, expected)

    @staticmethod
    def build(shard: Shard) -> Staged:
        """Make one file. A part that is all of it is taken as it is."""
        sink, attempt = shard.sink, unique_name()
        try:
            path = build_file(shard, f"shard-{attempt}")
            return Staged(sink, shard.number, shard.total, shard.shape, path, shard.partition)
        finally:
            sink.confirm(attempt)

    def build_all(self, shards: Sequence[Shard], threads: int = 1) -> list[Staged]:
        """`build` each here. On a store, as many are uploaded at once as memory allows."""
        if self._filesystem and self._filesystem.concurrency > 1 and len(shards) > 1:
            sizes = (sum(span.size for span in shard.spans) for shard in shards)
            fitting = UPLOAD_MEMORY // min(max(sizes) + 1, UPLOAD_MEMORY // 4)
            threads = max(threads, min(fitting, self._filesystem.concurrency))
        return list(ordered_map(self.build, shards, threads))

    def commit(self, staged: Iterable[Staged]) -> list[str]:
        """Publish these files, which may be of several sinks. Returns the paths of the records."""
        paths = commit_files(staged)
        if self.run is None and isinstance(self.output, Stream):
            return self.output.paths
        return [self.path] if self.options.append else paths

    def publish(self, parts: Sequence[Part], map: Callable[..., Any] | None = None) -> list[str]:
        """`lay_out`, `build` and `commit`. An engine's `map` builds the files on its workers."""
        shards = self.lay_out(parts, [] if self.label is None else [self.label])
        return self.commit(map(self.build, shards) if map else self.build_all(shards, core_count()))

    def existing(self) -> list[str]:
        """The files that the target names now, of all partitions."""
        if not isinstance(output := self.output, Output):
            return []
        partitions = self.template.existing(output.filesystem).values() if self.template else ()
        names = output.replaced() + [name for files in partitions for name in files]
        return [output.name.folder + name for name in names]

    def check_schema(self, found: Findings) -> None:
        """Raise if `schema` has a name that none of the writers met."""
        if not self.casts:
            return
        if columns := found.seen.get("columns"):
            others = found.seen.get("schema", ())
            self.row_encoder.check_seen(columns.union(others, self.optional or ()))
        else:
            self.casts.check(found)

    def close(self, *, failed: bool = False) -> None:
        """Remove all that was staged. Without a commit before it, the old output stays."""
        if self.run is None and "output" not in vars(self):
            return
        try:
            if isinstance(self.output, Stream):
                with suppress(*(OSError,) * failed):
                    self.output.close()
            elif self._has_begun or self.run is not None:  # or the folder is another writer's
                self.output.end(keep_work=failed and self.keeps_work)
        finally:
            if self._scratch:
                LOCAL.remove(self._scratch)

    def _direct_file(self) -> Any:
        output = self.output
        if isinstance(output, Stream):
            self.options = replace(self.options, append=False).for_target(self.path)
            return StreamFile(output, Encoding.of(self.options))
        if output.name.sharded or not output.filesystem.is_local:
            raise Error(f"{output.name}: only a single local file can be appended to")
        from pbstream.writing.appending import Appender

        return Appender(output.filesystem, output.path, self.options)

    def __copy__(self) -> Sink:
        twin = Sink.__new__(Sink)
        own = ("row_encoder", "casts")
        twin.__dict__ = {key: value for key, value in vars(self).items() if key not in own}
        return twin

    def __getstate__(self) -> dict[str, Any]:
        if self.options.message_type:
            from pbstream.messages.portable import make_picklable

            make_picklable(self.options.message_type)
        return vars(copy(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sink) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[str | None, ...]:
        return self.path, self.run, self.label
