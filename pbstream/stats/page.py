"""Statistics as one HTML page that needs no script, no other file and no network."""

from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files

from pbstream.stats.records import Statistics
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

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class _Html(str):
    """Markup. Any other string is escaped on its way into an element."""


def _tag(name: str, /, *content: str | Iterable[str], **attributes: str) -> _Html:
    """An element. `kind` is its class."""
    written = "".join(
        f' {"class" if key == "kind" else key}="{_text(value)}"'
        for key, value in attributes.items()
    )
    pieces = (piece for each in content for piece in ([each] if isinstance(each, str) else each))
    inner = "".join(piece if isinstance(piece, _Html) else _text(piece) for piece in pieces)
    return _Html(f"<{name}{written}>" + ("" if name in ("img", "meta") else f"{inner}</{name}>"))


def _text(text: str) -> str:
    """Control characters are spelt out, as they could hide or reorder what is around them."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return escape(text)


def render_html(statistics: Statistics, title: str) -> str:
    """A page with an overview, and each feature's histograms, common values and images."""
    facts = statistics.to_dict(images=True)
    features = facts["features"]
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", **{"http-equiv": "Content-Security-Policy"}, content=_POLICY),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", title),
        _tag("style", _Html(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))),
    )
    subtitle = facts["message_type"] or "The message type is not known, so there are only sizes."
    body = [_tag("header", _tag("h1", title), _tag("p", subtitle, kind="faint")), _records(facts)]
    if features:
        body += [_tag("h2", "Overview"), _overview(features, facts["records"])]
    if cards := [
        _card(each, at, facts["records"]) for at, each in enumerate(features) if each["present"]
    ]:
        body += [_tag("h2", "In detail"), *cards]
    return f"<!DOCTYPE html>\n{_tag('html', head, _tag('body', body), lang='en')}\n"


def _list(rows: Iterable[tuple[str, str]]) -> _Html:
    return _tag("dl", (tag for name, text in rows for tag in (_tag("dt", name), _tag("dd", text))))


def _records(facts: Facts) -> _Html:
    rows = [("Records", say_number(facts["records"])), ("Total size", say_size(facts["bytes"]))]
    if facts["records"]:
        rows.append(("Record size", say_range(facts["sizes"], say_size)))
        rows.append(("Mean size", say_size(facts["sizes"]["mean"])))
    others = {"dropped": "Filtered out", "unknown": "… as unknown", "skipped": "Faults skipped"}
    rows += [(label, say_number(facts[key])) for key, label in others.items() if facts[key]]
    panels = _tag("div", _list(rows), _histogram("Bytes per record", facts["sizes"]), kind="panels")
    return _tag("section", panels, kind="card")


def _kinds(feature: Facts) -> list[_Html]:
    kinds = list(feature["kinds"]) or ["no kind"]
    kinds += ["feature list"] * feature["feature_list"]
    return [piece for kind in kinds for piece in (_tag("span", kind, kind="kind"), _Html(" "))]


def _overview(features: list[Facts], records: int) -> _Html:
    header = [_tag("th", "Name"), _tag("th", "Kind")]
    header += [_tag("th", name, kind="number") for name in ("Present", "Length", "Values")]
    rows = [_tag("tr", header)]
    for at, feature in enumerate(features):
        name = _tag("code", feature["name"])
        cells = (
            _tag("td", _tag("a", name, href=f"#feature-{at}") if feature["present"] else name),
            _tag("td", _kinds(feature)),
            _tag(
                "td",
                say_share(feature["present"], records),
                kind="number warning" if feature["missing"] else "number",
            ),
            _tag("td", say_shape(feature), kind="number"),
            _tag("td", _gist(feature), kind="number"),
        )
        rows.append(_tag("tr", cells))
    return _tag("section", _tag("table", rows), kind="card scroll")


def _gist(feature: Facts) -> str:
    if "image_formats" in feature:
        return f"{', '.join(feature['image_formats']).upper()} images"
    if "numbers" in feature:
        return say_range(feature["numbers"])
    return say_distinct(feature) + " distinct" if "distinct" in feature else ""


def _card(feature: Facts, at: int, records: int) -> _Html:
    panels: list[str] = [_list(_feature_rows(feature, records))]
    histograms = {
        "numbers": "Values",
        "sizes": "Bytes per value",
        "steps": "Steps per record",
        "lengths": "Values per step" if feature["feature_list"] else "Values per record",
    }
    panels += [
        _histogram(caption, feature[key], kind="bars values" if key == "numbers" else "bars")
        for key, caption in histograms.items()
        if key in feature
    ]
    if sum(feature.get("image_formats", {}).values()) < feature["values"]:
        panels.append(_common(feature))
    images = [
        _tag(
            "img",
            src=f"data:image/{image['format']};base64,{image['base64']}",
            alt=f"{image['format'].upper()}, {say_size(image['size'])}",
        )
        for image in feature.get("images", ())
    ]
    return _tag(
        "section",
        _tag("div", _tag("h3", feature["name"]), _kinds(feature), kind="heading"),
        _tag("div", panels, kind="panels"),
        _tag("div", images, kind="images") if images else "",
        kind="card",
        id=f"feature-{at}",
    )


def _feature_rows(feature: Facts, records: int) -> Iterator[tuple[str, str]]:
    def counted(counts: Facts, whole: int) -> Iterator[tuple[str, str]]:
        for label, count in counts.items():
            if count:
                yield label, f"{count:,} ({say_share(count, whole)})"

    presence = {key.capitalize(): feature[key] for key in ("present", "missing", "empty")}
    yield from counted(presence, records)
    if len(kinds := feature["kinds"]) > 1:
        yield from counted({f"As {kind}": kinds[kind] for kind in kinds}, sum(kinds.values()))
    yield "Length", say_shape(feature)
    if numbers := feature.get("numbers"):
        if numbers["count"]:
            yield "Minimum", say_number(numbers["min"])
            yield "Maximum", say_number(numbers["max"])
            yield "Mean", say_number(numbers["mean"])
            unit = "s" if isinstance(numbers["mean"], str) else ""
            yield "Std. deviation", say_number(numbers["std"]) + unit
        odd = {"Zeros": numbers["zeros"], "NaN": numbers["nans"], "Infinite": numbers["infinities"]}
        yield from counted(odd, feature["values"])
    if "sizes" in feature:
        yield "Size", say_range(feature["sizes"], say_size)
    formats = feature.get("image_formats", {})
    yield from counted({name.upper(): formats[name] for name in formats}, feature["values"])
    if "distinct" in feature:
        yield "Distinct", say_distinct(feature)


def _histogram(caption: str, distribution: Facts, kind: str = "bars") -> str:
    bins = distribution["histogram"]
    if len(bins) < 2:
        return ""
    tallest = max(each["count"] for each in bins)
    bars = (
        _tag(
            "span",
            _tag(
                "i",
                kind="some" if each["count"] else "none",
                style=f"height:{each['count'] / tallest:.1%}",
            ),
            title=f"{say_range({'min': each['low'], 'max': each['high']})}: {each['count']:,}",
        )
        for each in bins
    )
    ends = (_tag("span", say_number(distribution[end])) for end in ("min", "max"))
    return _tag(
        "figure",
        _tag("figcaption", caption),
        _tag("div", bars, kind=kind),
        _tag("div", ends, kind="axis"),
    )


def _common(feature: Facts) -> str:
    caption, items = "Most common", feature.get("most_common", [])
    if items and feature["count_error"]:
        caption += f" (approximate: a count may be up to {feature['count_error']:,} higher)"
    if not items or (items[0]["count"] == 1 and feature["distinct"] > len(items)):
        caption, items = "Examples", feature.get("examples", [])
    rows = []
    for item in items:
        shown = say_value(item)
        count = _tag("span", f"{item['count']:,}", kind="faint") if "count" in item else ""
        share = f"--share:{item.get('count', 0) / items[0].get('count', 1):.1%}"
        rows.append(_tag("div", _tag("code", shown), count, kind="rank", style=share, title=shown))
    return _tag("figure", _tag("figcaption", caption), rows) if rows else ""
