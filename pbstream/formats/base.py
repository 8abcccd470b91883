"""What a format is. Everything above this layer works through these methods alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol, TypeAlias

from pbstream.core.block import Block, Item
from pbstream.core.errors import Error, Report
from pbstream.storage.inputs import Input

if TYPE_CHECKING:
    from array import array

    from google.protobuf.message import Message

    from pbstream.compression.table import Table
    from pbstream.formats.opening import Reading
    from pbstream.formats.options import ReadOptions, WriteOptions

Recode: TypeAlias = Callable[[Block, Report], Block]
"""Changes the form of a block's records. One that does not fit is reported, and left out."""

Assemble: TypeAlias = Callable[[Iterable[Block], BinaryIO], object]
"""Writes blocks as one whole file, and leaves the file open. It pickles."""


class Layout(NamedTuple):
    """What a file turned out to be.

    Attributes:
        framing: The name of its format; None for an empty stream.
        packed: Whether each payload is a zstd frame; None until a record has shown it.
        is_flawed: Whether the framing was detected although some payloads are not protobuf.
        table: The restart points of a compressed file, or those that a split of it needs.
    """

    framing: str | None
    compression: str
    packed: bool | None = False
    is_flawed: bool = False
    table: Table | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the file is not compressed as a whole."""
        return self.compression == "none"


class Deal(NamedTuple):
    """A share of a file that cannot be entered midway: see `dealt_rows`.

    With no `hands`, it has the records whose keys lie from `low` up to `high`.
    """

    hands: int
    low: int
    high: int
    first_key: int = 0


class Split(NamedTuple):
    """The records of an input whose keys lie from `start` up to `stop`: by default, all of them.

    Attributes:
        layout: None leaves it to be detected.
        index: The number of the first record, if known.
        guessed, stop_guessed: Whether that bound only looks like the start of a record. The reader
            of the split before it can tell.
        size: The stored bytes that it stands for, where a planner has said.
        deal: Which of these records are wanted, if not all.
    """

    input: Input
    layout: Layout | None = None
    start: int = 0
    stop: int | None = None
    index: int | None = 0  # type: ignore[assignment]  # hides tuple.index
    guessed: bool = False
    stop_guessed: bool = False
    size: int = 0
    deal: Deal | None = None

    @classmethod
    def of(cls, input: Input) -> Split:
        if input.start:
            return cls(input, None, input.start.offset, None, input.start.index)
        return cls(input, size=input.size or 0)

    @property
    def is_plain(self) -> bool:
        return self.layout is not None and self.layout.is_plain

    @property
    def table(self) -> Table | None:
        return self.layout.table if self.layout else None

    @property
    def enters_unaided(self) -> bool:
        """Of a whole file, whether it can be entered midway with nothing stored beside it."""
        return bool(self.stop) and not (self.table and self.table.home)


class Directory(Protocol):
    """Random access to one file whose records are stored in groups. It pickles."""

    edges: array[int]

    def fetch(self, read: Callable[[int, int], bytes], row: int) -> bytes | tuple[int, Block]:
        """The record, or the first row and the records of its group. `read` is as `os.pread`."""


class Index(Protocol):
    """What is stored beside a file about its records."""

    @property
    def layout(self) -> Layout: ...
    @property
    def records(self) -> int: ...
    def edges(self, input: Input) -> array[int] | None: ...


class Format:
    """A way to store records. `read` is all that one must have; each other method adds an ability.

    Attributes:
        needs_type: Whether it stores fields and not bytes, so that only a type makes records of it.
        takes_schema: Whether it is a table, whose columns the `schema` option casts.
        states_type: Whether a file of records says what their type is, if that is known.
        is_kept: Whether a job's target takes this format from its input, if no name chooses one.
        is_cut_cheaply: Whether `cut` reads little of a plain file, even for small splits.
        is_checked: Whether it has checksums, or a syntax that damage would break.
        is_text: Whether each record is a line of text.
        holds_one: Whether a file holds one record at most.
        frame_code: The kernels' number for the length prefix of its records; -1 if they have none.
        holds_gil: Whether reading and writing it runs Python for each record.
        part_framing: If parts in this framing join into a file by copying, that framing. Otherwise
            parts wait as plain records, and `assembler` makes the files.
        fetch_ahead: How many records random access reads at a time.
    """

    needs_type = False
    takes_schema = False
    states_type = False
    is_kept = False
    is_cut_cheaply = False
    is_checked = True
    is_text = False
    holds_one = False
    frame_code = -1
    holds_gil = False
    part_framing: str | None = None
    fetch_ahead = 1024

    def __init__(self, name: str) -> None:
        self.name = name

    def sniff(self, head: bytes, input: Input) -> bool:
        """Whether an input that starts with `head`, after decompression, is in this format."""
        return False

    def annotate(self, inputs: list[Input]) -> list[Input]:
        """The files of one source that are named for this format, with their `notes`.

        It is called only if the format's entry in the registry says that it `annotates`.
        """
        return inputs

    def read(self, reading: Reading) -> Iterator[Item]:
        """The blocks of `reading.split`, each with its origin, and an error for each loss."""
        raise NotImplementedError

    def read_directly(
        self, split: Split, options: ReadOptions, recover: bool
    ) -> Iterable[Item] | None:
        """The items of a split that one `Reading` does not suit: a small file, or guessed bounds.

        A split that has no layout yet is offered to the default format.
        """
        return None

    def decoder(self, options: ReadOptions) -> Recode | None:
        """Makes records of the blocks that `read` marks with this format's name as their `framing`.

        It is for work that is worth sharing out, as one worker may be reading for all.
        """
        return None

    def stored_type(self, reading: Reading) -> type[Message] | None:
        """The message type, if the file states it."""
        return None

    def extent(self, whole: Split, options: ReadOptions) -> int | None:
        """A key past the last record, if `read` can begin at any key without reading up to it."""
        return None

    def span(self, whole: Split, options: ReadOptions) -> int | None:
        """The range of keys that shares divide, if any. An index must not change it.

        It may fall short of the `extent`, as the last share takes all that is left.
        """
        return whole.stop

    def cut(self, whole: Split, options: ReadOptions, size: int) -> Iterator[Split]:
        """Splits of about `size` stored bytes. `whole` stops at its `extent`."""
        assert whole.stop is not None
        step = max(1, whole.stop * size // (whole.input.size or 1))
        for start in range(0, whole.stop, step):
            yield self.align(whole, start, min(start + step, whole.stop), options)

    def align(self, whole: Split, start: int, stop: int, options: ReadOptions) -> Split:
        """The split for the records whose keys lie between any two numbers."""
        return whole._replace(start=start, stop=stop, index=None if start else 0)

    def entrances(self, whole: Split, options: ReadOptions) -> Callable[[int, int], Split]:
        """As `align`, for a reader that keeps many splits of one file open."""
        return partial(self.align, whole, options=options)

    def true_start(self, split: Split, known: Split, options: ReadOptions) -> Split:
        """A `guessed` split, from its first real record. `known` starts at an earlier record."""
        return split

    def settled(self, whole: Split, options: ReadOptions) -> Split:
        """`whole`, with any part of its layout that only the records show."""
        return whole

    def fresh_index(self, input: Input, options: ReadOptions) -> Index | None:
        """The file's index, if the file is known to be unchanged since. It is not opened."""
        return None

    def indexer(
        self, whole: Split, path: str | None, sources: Collection[str]
    ) -> Callable[[ReadOptions], tuple[int, str]]:
        """What writes an index, and returns the count of records and the index's name.

        It raises if the file takes no index, or if `path` is among `sources` or another file.
        """
        name, layout = whole.input.name, whole.layout
        if layout and not layout.is_plain:
            raise Error(f"{name} is {self.name} inside {layout.compression}: decompress it")
        raise Error(f"{name} is {self.name}, which is read at random without an index")

    def edges(self, whole: Split, options: ReadOptions, index: str | None) -> array[int] | None:
        """Each record's key and then the extent, if they can be had without reading the records.

        Records that can only be read together all have the key of the first of them.
        """
        return None

    def directory(self, whole: Split, options: ReadOptions) -> Directory | None:
        """In place of `edges`, if the format can fetch a record faster than `read` would."""
        return None

    def check_writing(self, options: WriteOptions) -> None:
        """Refuse options that do not suit this format, or the format itself if it is only read."""

    def encoder(self, message_type: type[Message] | None, options: WriteOptions) -> Recode | None:
        """Puts records in the form that parts hold, and reports those that the format cannot."""
        return None

    def assembler(
        self, blocks: Iterable[Block], message_type: type[Message] | None, options: WriteOptions
    ) -> Assemble:
        """What writes each file of one output. It may first look through all its `blocks`."""
        raise Error(f"{self.name} can be read, but not written")
