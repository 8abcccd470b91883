"""`schema` and `stats`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pbstream.cli.options import JSON, OVERWRITE, SELECT, Query, split_names
from pbstream.cli.panel import GENERAL
from pbstream.cli.sources import NAME_THE_TYPE, Opened
from pbstream.cli.targets import document_target
from pbstream.cli.terminal import counted, note, out_json, say_unknown
from pbstream.cli.tfds import tfds_facts
from pbstream.core.credentials import public_name
from pbstream.storage.locating import target_locator

if TYPE_CHECKING:
    from pbstream.stats import Statistics

SAMPLED_ITEMS = 3  # of each list in a large record of no known type


@dataclass(frozen=True)
class Describing(Query):
    select: list[str] | None = SELECT


def schema(*, json: bool = JSON, query: Describing) -> int:
    """List each feature or field: its kind, its lengths, and how often it is present.

    Examples:
      pbstream schema 'train-*'
      pbstream schema huge.tfrecord --limit 10000 --json
    """
    from pbstream.cli.reports import print_schema

    with Opened(query.sources, query) as source:
        total = _gather(source, query, values=False)
        facts = _facts(total, source)
    out_json(facts) if json else print_schema(facts)
    say_unknown(total.unknown)
    return source.losses.status()


def stats(
    *,
    json: bool = JSON,
    html: str | None = GENERAL.option("PATH", "Write a page with histograms and thumbnails."),
    overwrite: bool = OVERWRITE,
    query: Describing,
) -> int:
    """Show sizes, ranges, missing values, common values and histograms.

    Examples:
      pbstream stats 'train-*'
      pbstream stats train.tfrecord --columns label,fare --where 'fare > 0'
      pbstream stats images.tfrecord --html report.html
    """
    from pbstream.cli.reports import print_statistics
    from pbstream.stats.page import render_html

    locator = target_locator(html, query.sources, query.for_reading)
    with (
        Opened(query.sources, query) as source,
        document_target(html, source.inputs, overwrite=overwrite, locator=locator) as save,
    ):
        total = _gather(source, query, values=True)
        facts = _facts(total, source)
        if html is not None:
            title = ", ".join(map(public_name, query.sources or ["standard input"]))
            save(render_html(total, title))
    if json:
        out_json(facts)
    elif html is None:
        print_statistics(facts)
    if html not in (None, "-"):
        note(f"wrote {html}")
    say_unknown(total.unknown)
    return source.losses.status()


def _gather(source: Opened, query: Describing, *, values: bool) -> "Statistics":
    from pbstream.api.describing import summarise

    source.find_type(query.first_given("where", "select", "defaults"))
    message_type = source.message_type
    total, strangers = summarise(source.scan(query), split_names(query.select), values=values)
    if message_type is None and total.records and query.type_name is None:
        note(f"the type is unknown, so fields have only numbers: {NAME_THE_TYPE}")
    if message_type and strangers:
        name = message_type.DESCRIPTOR.full_name
        note(f"not shown: fields unknown to {name}, in {counted(strangers, 'record')}")
    return total


def _facts(total: "Statistics", source: Opened) -> dict[str, Any]:
    samples = source.samples.with_records() or [source.samples.sample()]
    layouts = [sample.layout for sample in samples if sample.layout and sample.layout.framing]
    sizes = [input.size for input in source.inputs]
    facts = {
        "files": len(source.inputs),
        "stored_bytes": None if None in sizes else sum(filter(None, sizes)),
        "framings": sorted({layout.framing or "" for layout in layouts}),
        "compressions": sorted({layout.compression for layout in layouts}),
        "guessed": source.is_guess,
        **total.to_dict(),
    }
    if described := tfds_facts(source.inputs):
        facts["tfds"] = described
    if source.message_type is None:
        payloads = [payload for sample in samples for payload in sample.block.payloads()]
        facts["sample"] = {"records": len(payloads), "fields": _numbered_fields(payloads)}
    return facts


def _numbered_fields(payloads: list[bytes]) -> list[dict[str, Any]]:
    """The field numbers of the top two levels, with what their values look like."""
    from pbstream.messages.dump import dump_fields, is_nested

    names = {int: "integer", float: "float", str: "text", dict: "bytes"}

    def kinds_in(message: dict[str, Any], *above: int) -> Iterator[tuple[tuple[int, ...], str]]:
        for number in filter(str.isdigit, message):  # a record that is not protobuf has none
            path, values = (*above, int(number)), message[number]
            for value in values if isinstance(values, list) else [values]:
                yield path, "message" if is_nested(value) else names[type(value)]
                if is_nested(value) and not above:
                    yield from kinds_in(value, *path)

    kinds: defaultdict[tuple[int, ...], set[str]] = defaultdict(set)
    present: Counter[tuple[int, ...]] = Counter()
    for payload in payloads:
        found = set(kinds_in(dump_fields(payload, SAMPLED_ITEMS)))
        present.update({path for path, _ in found})
        for path, kind in found:
            kinds[path].add(kind)
    return [
        {"name": ".".join(map(str, path)), "kinds": sorted(kinds[path]), "present": present[path]}
        for path in sorted(kinds)
    ]
