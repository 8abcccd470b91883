"""Statistics, laid out for a terminal."""

import sys
from collections.abc import Collection
from typing import Any

from pbstream.cli.terminal import (
    GAP,
    Cell,
    counted,
    cut,
    cut_middle,
    escaped,
    grid,
    out,
    screen_width,
    shared_out,
    styled,
    width_of,
)
from pbstream.cli.tfds import say_feature, with_class_names
from pbstream.stats.wording import (
    Facts,
    say_distinct,
    say_number,
    say_range,
    say_shape,
    say_share,
    say_size,
    say_value,
)

MOST_BARS = 16
COMMON_VALUES = 5
_BARS, _ASCII_BARS = " ▁▂▃▄▅▆▇█", " ..::||##"


def print_schema(facts: Facts) -> None:
    _print_heading(facts)
    rows = [
        [_name(each), _kind(each), Cell(say_shape(each)), _presence(each, facts["records"])]
        for each in facts["features"]
    ]
    _print_table(["name", "kind", "length", "present"], rows, right=(2, 3))
    _print_sample(facts)
    print_tfds(facts.get("tfds"))


def print_statistics(facts: Facts) -> None:
    _print_heading(facts)
    sizes = facts["sizes"]
    if facts["records"]:
        line = f"{say_size(facts['bytes'])} of records, each {say_range(sizes, say_size)}"
        if sizes["min"] != sizes["max"]:
            line += f", mean {say_size(sizes['mean'])}  {styled(_bars(sizes), 'bars')}"
        out(line.rstrip())
    present = [each for each in facts["features"] if each["present"]]
    for feature in present:
        out()
        _print_feature(with_class_names(feature, facts.get("tfds")), facts["records"])
    if absent := [escaped(each["name"]) for each in facts["features"] if not each["present"]]:
        out()
        out(styled(cut(f"never set ({len(absent)}): {', '.join(absent)}", screen_width()), "faint"))
    _print_sample(facts)
    print_tfds(facts.get("tfds"))


def print_tfds(facts: Facts | None) -> None:
    """The features as a TFDS folder declares them."""
    if not facts:
        return
    splits = ", ".join(f"{name} ({count:,})" for name, count in facts["splits"].items())
    out()
    out(styled(escaped(f"{facts['name']} {facts['version']}: {splits}"), "heading"))
    rows = [
        [_name(each), *(Cell(escaped(text)) for text in say_feature(each))]
        for each in facts["features"]
    ]
    _print_table(["feature", "kind", "dtype", "shape", "classes"], rows, right=())


def _print_heading(facts: Facts) -> None:
    name = facts["message_type"] or "unknown type"
    out(styled(f"{counted(facts['records'], 'record')} of {name}", "heading"))
    stored = [counted(facts["files"], "file")]
    if facts["stored_bytes"] is not None:
        stored.append(say_size(facts["stored_bytes"]))
    stored += facts["framings"]
    stored += [each for each in facts["compressions"] if each != "none"]
    if facts["dropped"]:
        stored.append(f"{facts['dropped']:,} more left out by --where")
    out(styled(", ".join(stored), "faint"))


def _print_sample(facts: Facts) -> None:
    if not (sample := facts.get("sample")) or not sample["fields"]:
        return
    rows = [
        [_name(each), _kind(each), _presence(each, sample["records"])] for each in sample["fields"]
    ]
    _print_table(["field", "looks like", f"in the first {sample['records']}"], rows, right=(2,))


def _print_table(headings: list[str], rows: list[list[Cell]], right: Collection[int]) -> None:
    if not rows:
        return
    rows = [[Cell(heading, "faint") for heading in headings], *rows]
    wanted = [max(width_of(cell.text) for cell in column) for column in zip(*rows, strict=True)]
    widths = shared_out(wanted, [0] * len(wanted), screen_width()) or wanted
    cuts = [cut_middle] + [cut] * (len(widths) - 1)
    rows = [
        [
            Cell(fit(text, width), style)
            for (text, style), fit, width in zip(row, cuts, widths, strict=True)
        ]
        for row in rows
    ]
    out()
    for line in grid(rows, widths, right):
        out(line)


def _name(feature: Facts) -> Cell:
    return Cell(escaped(feature["name"]) + "[]" * feature.get("feature_list", False), "name")


def _kind(feature: Facts) -> Cell:
    kinds = feature["kinds"]
    return Cell(" or ".join(kinds) or "none", "" if len(kinds) == 1 else "warning")


def _presence(feature: Facts, records: int) -> Cell:
    return Cell(say_share(feature["present"], records), "warning" * (feature["present"] < records))


def _print_feature(feature: Facts, records: int) -> None:
    width = screen_width()
    notes = [_kind(feature)]
    if say_shape(feature) != "1":
        notes.append(Cell(f"length {say_shape(feature)}"))
    for key in ("missing", "empty"):
        if feature[key]:
            share = say_share(feature[key], records)
            notes.append(Cell(f"{feature[key]:,} {key} ({share})", "warning"))
    name = cut_middle(_name(feature).text, width)
    fits = width_of(name) + sum(len(each.text) + GAP for each in notes) <= width
    out(styled(name, "name") + ("  " if fits else "\n  ") + ", ".join(styled(*n) for n in notes))
    for label, bars, pieces in _details(feature):
        start = f"  {styled(label.ljust(7), 'faint')}  "
        room = width - 11
        if bars:
            start, room = f"{start}{styled(bars, 'bars')}  ", room - len(bars) - GAP
        while len(pieces) > 1 and width_of(", ".join(pieces)) > room:
            pieces = pieces[:-1]
        out(start + cut(", ".join(pieces), room))


def _details(feature: Facts) -> list[tuple[str, str, list[str]]]:
    """Lines of a label, a histogram and facts, of which the last may be left out for room."""
    lines = []
    numbers, images = feature.get("numbers"), feature.get("image_formats", {})
    if numbers and numbers["count"]:
        pieces = [say_range(numbers)]
        if numbers["min"] != numbers["max"]:
            pieces += [f"mean {_short(numbers['mean'])}", f"std {_short(numbers['std'])}"]
        lines.append(("values", _bars(numbers), pieces))
    odd = {"NaN": "nans", "infinite": "infinities"}
    if numbers and (counts := [f"{numbers[k]:,} {name}" for name, k in odd.items() if numbers[k]]):
        lines.append(("odd", "", counts))
    for key in ("steps", "lengths"):
        if (found := feature.get(key)) and found["min"] != found["max"]:
            lines.append((key, _bars(found), [say_range(found), f"mean {_short(found['mean'])}"]))
    if "sizes" in feature:
        lines.append(("sizes", _bars(feature["sizes"]), [say_range(feature["sizes"], say_size)]))
    if images:
        lines.append(("images", "", [f"{count:,} {key.upper()}" for key, count in images.items()]))
    if "distinct" in feature and sum(images.values()) < feature["values"]:
        lines += _common(feature)
    return lines


def _common(feature: Facts) -> list[tuple[str, str, list[str]]]:
    kinds = f"{say_distinct(feature)} distinct"
    repeated = [each for each in feature["most_common"][:COMMON_VALUES] if each["count"] > 1]
    if not repeated:
        examples = [_value(each) for each in feature.get("examples", ())]
        return [("such as", "", examples)] if examples else []
    if feature["distinct"] == 1 and "numbers" in feature:
        return []
    about = "≥" * bool(feature["count_error"])
    pieces = [
        f"{_value(each)} ({about}{say_share(each['count'], feature['values'])})"
        for each in repeated
    ]
    return [("common", "", [f"{kinds}: {pieces[0]}", *pieces[1:]])]


def _value(item: Facts) -> str:
    return say_value(item, lambda text: cut(escaped(text), max(screen_width() // 3, 24)))


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) and abs(value) < 1000 else say_number(value)


def _bars(distribution: Facts) -> str:
    counts = [each["count"] for each in distribution["histogram"]]
    if len(counts) < 2:
        return ""
    step = -(-len(counts) // MOST_BARS)
    counts = [sum(counts[at : at + step]) for at in range(0, len(counts), step)]
    bars = _BARS if (sys.stdout.encoding or "").lower().startswith("utf") else _ASCII_BARS
    tallest = max(counts)
    return "".join(bars[-(-count * (len(bars) - 1) // tallest)] for count in counts)
