import base64
import math
from html.parser import HTMLParser

import pytest

from pbstream.protos import Example, SequenceExample
from pbstream.stats import Statistics
from pbstream.stats.page import render_html
from tests.where.support import example, sequence_example, visit_type


class Page(HTMLParser):
    def __init__(self, result, title="Data"):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(render_html(result, title).encode().decode())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]

    def skeleton(self):
        return [(tag, list(attributes)) for tag, attributes in self.elements]


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        '"><img src=x onerror=alert(1)>',
        "' onmouseover='alert(1)",
        "</title></style><!--",
        "&lt;b&gt; {0} %s",
    ],
)
def test_names_values_and_the_title_stay_text(text):
    def page(word):
        return Page(Statistics(Example).add([example(**{word: word.encode()})]), word)

    hostile = page(text)
    assert hostile.skeleton() == page("harmless").skeleton()
    assert hostile.texts.count(text) == 4  # the title, the heading, the overview and the card
    assert f'"{text}"' in hostile.texts and f'"{text}"' in hostile.values("title")


def test_characters_that_hide_or_reorder_text_are_spelt_out():
    page = Page(Statistics(Example).add([example(**{"a\u202eb\0": b"\x1b[2J"})]), "\udcff")
    assert {r"a\u202eb\x00", r'"\x1b[2J"', r"\udcff"} <= set(page.texts)


def test_images_are_inside_the_page_and_nothing_else_is_loaded():
    gif, svg = b"GIF89a" + bytes(20), b"<svg xmlns='http://www.w3.org/2000/svg' onload='x()'/>"
    page = Page(Statistics(Example).add([example(image=[gif, svg])]))
    assert page.values("src") == [f"data:image/gif;base64,{base64.b64encode(gif).decode()}"]
    assert page.values("href") == [f"#{anchor}" for anchor in page.values("id")] != []
    assert not {"script", "link", "svg"} & {tag for tag, _ in page.elements}
    assert "default-src 'none'" in page.values("content")[0]


def test_a_histogram_has_a_bar_for_each_bin():
    page = Page(Statistics(Example).add([example(x=x) for x in (1, 1, 3)]))
    assert page.values("title")[:3] == ["1: 2", "2: 0", "3: 1"]
    assert page.values("style")[:3] == ["height:100.0%", "height:0.0%", "height:50.0%"]


def test_approximate_counts_say_so():
    page = Page(Statistics(Example).add([example(x=[*range(3000), *[7] * 50])]))
    assert "Most common (approximate: a count may be up to 1 higher)" in page.texts


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda: Statistics(Example), "Records"),
        (lambda: Statistics().add([b"a", b"bcd"]), "1 byte to 3 bytes"),
        (lambda: Statistics(Example).add([example(x=math.nan, y=None, z=[])]), "NaN"),
        (lambda: Statistics(Example, values=False).add([example(x=[1, 2])]), "int64"),
        (lambda: Statistics(SequenceExample).add([sequence_example({}, x=[1, 2])]), "2 steps of 1"),
        (
            lambda: Statistics(visit_type()).add([visit_type()(time={}, mark={}, previous={})]),
            "1970-01-01T00:00:00Z",
        ),
    ],
)
def test_every_sort_of_statistics_renders(make, shown):
    assert shown in Page(make()).texts
