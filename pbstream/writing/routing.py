"""From an engine's elements to blocks, each with the label of the partition that it belongs to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from pbstream import protos
from pbstream.core.block import Block, Origin
from pbstream.core.checks import check_defaults
from pbstream.core.errors import Error, option, raise_error
from pbstream.messages.portable import make_picklable
from pbstream.steps.base import Findings
from pbstream.steps.key_options import KeyOptions
from pbstream.steps.keys import LABEL, KeyedBlock, Keying
from pbstream.steps.options import StepOptions
from pbstream.storage.templates import Template
from pbstream.where.grouping import rows_by_label
from pbstream.writing.part_writer import BLOCK_SIZE, PartWriter
from pbstream.writing.partitions import MOST_WRITERS
from pbstream.writing.sink import Sink

MOST_ROWS = 2048

Deliver = Callable[[str, Any, Block], None]
"""Takes a label, which is empty if the target has no `{name}`; the records' window; the block."""


class Dialect(NamedTuple):
    """How an engine's windows are named, and how its rows are told and made into columns."""

    window_name: Callable[[Any], str]
    is_row: Callable[[object], bool]
    to_columns: Callable[[list[Any]], Any]


class Routing:
    """What fills each `{name}` of a target: the window, `destination` or `partition_by`."""

    def __init__(
        self,
        sink: Sink,
        dialect: Dialect,
        *,
        destination: Callable[[Any], Any] | None = None,
        destinations: Iterable[Any] | None = None,
        partition_by: Any = None,
        defaults: Mapping[str, Any] | None = None,
        takes_tables: bool = False,
    ) -> None:
        check_defaults(defaults)
        self.dialect = dialect
        self.defaults, sink.optional = defaults or {}, frozenset(defaults or ())
        self.sink, self.destination, self.takes_tables = sink, destination, takes_tables
        keyed = [partition_by] if isinstance(partition_by, str) else list(partition_by or ())
        self.has_window = "window" in sink.names and "window" not in keyed
        self._named = [n for n in sink.names if n not in keyed + ["window"] * self.has_window]
        if destination is not None and not (callable(destination) and self._named):
            raise Error("a function as destination= and {destination} in the target go together")
        if destination is None and self._named:
            raise Error(
                f"{sink.path}: nothing fills {{{self._named[0]}}}: name it in "
                f"{option('partition_by')}, or give a function as {option('destination')}"
            )
        if destinations is not None and (destination is None or isinstance(destinations, str)):
            raise Error("destinations= is a list of the names that destination= may give")
        others = dict.fromkeys(set(sink.names) - set(keyed), "x")
        template = sink.template and Template.of(sink.template.filled(others))
        self._keys = KeyOptions.of({"partition_by": partition_by}, template)
        if self._keys:
            self.sink = sink.changed(folder_columns=self._keys.folder_columns(None))
        self._known = None if destinations is None else list(map(self._values, destinations))
        if sink.options.message_type:  # a bad key or default fails before the job is sent
            _ = self.keying, self.filler(sink.options.message_type)

    @property
    def expected(self) -> list[str]:
        """The labels of the partitions that are written even if they get no record."""
        is_whole = self._named == self.sink.names
        return [self.label(values) for values in self._known or () if is_whole]

    @cached_property
    def keying(self) -> Keying | None:
        options = self.sink.options
        steps = StepOptions(
            message_type=options.message_type,
            keys=self._keys,
            defaults=self.defaults,
            allow_partial=options.allow_partial,
        )
        return self._keys and Keying(steps, [], follows_function=options.message_type is None)

    @cached_property
    def filler(self) -> Callable[[Any], Any]:
        """Gives what fills `defaults` into records of a type, or None if they have no values."""
        steps = partial(StepOptions, defaults=self.defaults, schema=self.sink.options.schema)
        return cache(lambda message_type: steps(message_type=message_type).filler())

    def check(self, findings: Findings) -> None:
        """Raise if a key or `schema` has a name that none of these records had."""
        if self.keying:
            self.keying.check(findings)
        (self.row_sink if "columns" in findings.seen else self.sink).check_schema(findings)

    @cached_property
    def row_sink(self) -> Sink:
        return self.sink.changed(message_type=self.sink.options.message_type or protos.Example)

    def values(self, destination: Any, window: Any) -> dict[str, Any]:
        """Of the names that an element decides by itself."""
        values = self._values(destination) if self.destination else {}
        if self._known is not None and self.label(values) not in self._known_labels:
            raise Error(f"the destination {destination!r:.80} is not among destinations=")
        return {**values, "window": self.dialect.window_name(window)} if self.has_window else values

    def label(self, values: Mapping[str, Any], keyed_label: str = "") -> str:
        """`keyed_label` is what `keying` has made of the other names."""
        if not (template := self.sink.template):
            return ""
        label = template.label({**dict.fromkeys(template.names), **values})
        texts = dict(zip(template.names, label.split("/"), strict=True))
        keyed = [name for name in template.names if name not in values]
        texts.update(zip(keyed, keyed_label.split("/") if keyed_label else (), strict=False))
        return "/".join(texts.values())

    @cached_property
    def _known_labels(self) -> set[str]:
        return set(map(self.label, self._known or ()))

    def _values(self, destination: Any) -> dict[str, Any]:
        values = destination if isinstance(destination, Mapping) else {"destination": destination}
        if values.keys() != set(self._named):
            raise Error(
                f"{self.sink.path}: destination= must give a dict with the keys {self._named}, "
                f"or one value for {{destination}}, and not {destination!r:.80}"
            )
        return dict(values)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("keying", "filler")}


class Router:
    """Gathers one attempt's elements into blocks.

    Attributes:
        findings: The names that the records delivered so far have had, for `Routing.check`.
    """

    def __init__(self, routing: Routing, deliver: Deliver) -> None:
        self.findings = Findings()
        self._routing, self._deliver = routing, deliver
        self._adders: dict[Any, Callable[[Any], object]] = {}
        self._taps: list[_Tap] = []

    def add(self, element: Any, window: Any = None) -> None:
        destination = self._routing.destination
        name = destination and destination(element)
        # Not by equality: True equals 1, and has another name.
        key = window, name if name is None or type(name) in (str, int) else (repr(name),)
        if (add := self._adders.get(key)) is None:
            add = self._adders[key] = self.open(element, name, window)
        add(element)

    def open(self, first: Any, name: Any = None, window: Any = None) -> Callable[[Any], object]:
        """What adds elements that are like `first` and go to the same place."""
        if len(self._taps) == MOST_WRITERS:
            self.flush()
        routing, has_rows = self._routing, self._routing.dialect.is_row(first)
        receive = partial(self._receive, routing.values(name, window), window)
        tap = _Tap(routing.row_sink if has_rows else routing.sink, receive, routing)
        tap._findings.seen = self.findings.seen
        self._taps.append(tap)
        return (
            tap.write_row if has_rows else tap.write_batches if routing.takes_tables else tap.write
        )

    def flush(self) -> None:
        """Deliver all that is held."""
        for tap in self._taps:
            tap.flush()
        self._taps.clear()
        self._adders.clear()

    def _receive(self, values: dict[str, Any], window: Any, block: Block) -> None:
        routing = self._routing
        block.origin = block.origin or Origin.of_rows(routing.sink.path, 0, len(block))
        filler = routing.filler(block.message_type)
        for filled in filler.apply(block, raise_error) if filler else [block]:
            filled.message_type = block.message_type
            self._route(values, window, filled)

    def _route(self, values: dict[str, Any], window: Any, block: Block) -> None:
        routing = self._routing
        if casts := routing.sink.casts:
            casts.notice(block, self.findings)
        if not routing.keying:
            self._deliver(routing.label(values), window, block)
            return
        if block.message_type and block.message_type not in self.findings.types:
            make_picklable(block.message_type)
            self.findings.types.append(block.message_type)
        for keyed in routing.keying.apply(block, raise_error, self.findings):
            assert isinstance(keyed, KeyedBlock)
            for label, rows in rows_by_label(keyed.columns[LABEL]):
                self._deliver(routing.label(values, label), window, block.take(rows.data))


class _Tap(PartWriter):
    """Takes what any writer takes, and rows. It hands its blocks on, and makes no file."""

    def __init__(self, sink: Sink, receive: Callable[[Block], None], routing: Routing) -> None:
        super().__init__(sink)
        self._receive, self._routing = receive, routing
        self._rows: list[Any] = []
        self._most_rows, self._bytes = 1, 0

    def write_row(self, row: Any) -> None:
        self._rows.append(row)
        if len(self._rows) >= self._most_rows:
            self._encode_rows()

    def flush(self) -> None:
        if self._rows:
            self._encode_rows()
        super().flush()

    def _encode_rows(self) -> None:
        """A row's size is known only once it is encoded, so each batch sets the next one's."""
        rows, self._rows, self._bytes = self._rows, [], 1
        self.write_batches(self._routing.dialect.to_columns(rows))
        self._most_rows = min(len(rows) * 4 * BLOCK_SIZE // self._bytes, 16 * len(rows), MOST_ROWS)

    def _write(self, block: Block) -> None:
        block.message_type = block.message_type or self._options.message_type
        self.written += len(block)
        self._bytes += len(block.data)
        self._receive(block)

    def _change_type(self, record_type: Any) -> None:
        if self.sink.names or self._routing.defaults or not self._options.format.part_framing:
            self._drain()  # keys, defaults and such formats need each block to be of one type
        super()._change_type(record_type)
