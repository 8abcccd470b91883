"""The sources on a command line: their files, a sample of their records, and their type."""

from __future__ import annotations

import sys
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal, Self

from pbstream.cli.failures import Losses
from pbstream.cli.loading import named_type
from pbstream.cli.options import InputOptions, Query, default_values
from pbstream.cli.terminal import note
from pbstream.core.credentials import public_name
from pbstream.core.errors import DecodeError, Error, UsageError
from pbstream.core.keywords import picked
from pbstream.formats.options import ReadOptions
from pbstream.reading.following import follow
from pbstream.reading.samples import Samples
from pbstream.reading.scan import Scan
from pbstream.reading.sources import lacking, missing_from_expansion, resolve, survey
from pbstream.storage.inputs import Input, stream_name
from pbstream.storage.locating import locator_for
from pbstream.storage.shards import Shard, sets_among

NAME_THE_TYPE = "name it with --type, and --proto for one of your own"


def _with_standard_input(names: list[str] | None) -> list[Any]:
    """The sources as the library takes them."""
    names = names or ["-"]
    if names.count("-") > 1:
        raise UsageError("standard input can be read only once")
    if "-" in names and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("name a file, or pipe records to standard input")
    return [sys.stdin.buffer if name == "-" else name for name in names]


class Opened:
    """A context manager for a command's inputs. Looking at a pipe uses none of it up.

    Attributes:
        message_type: The one that was named, or else that `find_type` found.
        is_guess: Whether it was guessed.
        losses: The faults that were skipped.
    """

    def __init__(
        self,
        names: list[str] | None,
        reading: InputOptions,
        *,
        follows: bool = False,
        on_missing: Literal["raise", "remark", "keep"] = "raise",
    ) -> None:
        sources = _with_standard_input(names)
        self.message_type, self.is_guess = named_type(reading), False
        self.losses = Losses()
        self._may_guess = reading.type_name is None
        self._options = picked(ReadOptions, reading.for_reading)
        self._followed = None
        if follows and isinstance(sources[0], str) and self._wait_for_a_record(sources[0]):
            self._followed = sources[0]
        found = survey(
            sources, locator_for(reading.storage_options), all_splits=on_missing == "keep"
        )
        self.inputs, self._names = found.inputs, sources
        self._unnamed = missing_from_expansion(self.inputs)
        if not reading.allow_missing:
            missing = found.missing + self._unnamed
            found._replace(missing=missing if on_missing == "raise" else []).check()
            if missing and on_missing == "remark":
                note(lacking(missing))
        self._pipes = {input.name: at for at, input in enumerate(self.inputs) if input.size is None}
        self.samples = Samples(self.inputs, self._options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.is_guess and self.message_type and isinstance(error, DecodeError):
            error.add_note("the type was a guess: name it with --type, or use --type raw")

    @property
    def sources(self) -> list[str | Input]:
        """The sources for a job: files by the names that were given, and pipes rewound."""
        patterns = {each: each.pattern for each in sets_among(self._unnamed)}
        sources: list[str | Input] = []
        for source in self._names:
            name = public_name(source) if isinstance(source, str) else stream_name(source)
            if name in self._pipes:
                sources.append(self.inputs[self._pipes[name]])
            elif not (shard := Shard.at(name)) or shard.set not in patterns:
                sources.append(source)
            elif patterns[shard.set] not in sources:  # so that the job sees the gap too
                sources.append(patterns[shard.set])
        return sources

    @property
    def is_type_unknown(self) -> bool:
        """Whether there are records whose type was neither named nor found."""
        return self._may_guess and not self.message_type and bool(self.samples.with_records())

    def scan(self, query: Query, **options: Any) -> Scan:
        """The inputs with the type that has been settled, and these further options."""
        given = {
            **query.for_reading,
            "where": query.where,
            "defaults": default_values(query.defaults),
            "limit": query.limit,
            "on_error": query.handler(self.losses),
            "max_errors": query.max_errors,
            "follow": self._followed is not None,
            "progress": True,
        }
        return Scan.of(self._followed or self.inputs, self.message_type, {**given, **options})

    def find_type(
        self,
        needed_by: str | None = None,
        *,
        is_wanted: bool = True,
        drops: bool = False,
        looks: bool = False,
    ) -> None:
        """Take `Samples.chosen_type` and tell the user, or else check the type that was named.

        Args:
            needed_by: What cannot do without a type, if anything.
            drops: Whether unknown fields are to be left out.
        """
        samples, first = self.samples, self.samples.sample()
        if self.message_type:
            for doubt in samples.doubts(self.message_type):
                note(doubt)
        elif self._may_guess:
            self.message_type, self.is_guess = samples.chosen_type(
                is_needed=bool(needed_by), is_wanted=is_wanted, looks=looks
            )
            if self.message_type and self.is_guess and samples.with_records():
                note(f"guessed the type {self.message_type.DESCRIPTOR.full_name} (--type sets it)")
        if first.format.needs_type:
            needed_by = f"reading {first.format.name}"
        if needed_by and not self.message_type:
            is_table, name = first.format.takes_schema, first.input.name
            advice = "--type Example reads columns as features" if is_table else NAME_THE_TYPE
            raise Error(
                f"{needed_by} needs the message type, and that of {name} is unknown: {advice}"
            )
        if drops and self.is_guess:
            raise UsageError("--drop-unknown needs --type: with a wrong guess it would lose data")

    def _wait_for_a_record(self, name: str) -> bool:
        """Wait until a file exists and has a record. For a pipe, return False at once."""
        try:
            if not resolve(name)[0].rereadable:
                return False
        except FileNotFoundError:
            note(f"waiting for {name}")
        with closing(follow(name, replace(self._options, follow=True), False, None)) as items:
            next(items, None)
        return True
