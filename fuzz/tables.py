"""Fuzz the reader of CSV, and the decoding of TFDS features.

    python -m fuzz.tables -max_total_time=600

Bad input is an `Error`, and a file gives the same rows in pieces of any size.
"""

import io
import json
import random
import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["pbstream.formats.csv", "pbstream.tfds"]):
    import pbstream
    from pbstream.core.block import Block
    from pbstream.formats.csv import rows
    from pbstream.protos import Example
    from pbstream.reading.tfds_folder import MISSHAPEN
    from pbstream.tfds.decoding import ExampleDecoder
    from pbstream.tfds.features import Feature, features_in
    from tests.tfds.support import features, image, steps, tensor

CELLS = ["1", "007", "1.5", "1,5", "", " ", "NA", "true", '"a\nb"', '5"', '""""', "é", "1e999"]
CELLS += ["2", "3", "Total", '"a']


def read_csv(data, piece_size):
    rows.PIECE_SIZE = piece_size
    errors = []
    source = io.BytesIO([b"", b"a,b\n", b"", b"a\tb\n"][data[0] % 4] + data[1:])
    options = {"framing": "csv", "compression": "none", "on_error": errors.append}
    return list(pbstream.read(source, Example, **options)), errors


def check_csv(data):
    with suppress(pbstream.Error):
        whole, errors = read_csv(data, 1 << 20)
        if data[0] % 2 and not errors:
            assert repr(read_csv(data, 8)) == repr((whole, []))


def check_features(data):
    text, _, record = data.partition(b"\0")
    try:
        found = list(features_in(json.loads(text), Feature(())))
    except MISSHAPEN:
        return
    if all(feature.path for feature in found):
        with suppress(pbstream.Error):
            skips = len(record) % 2 == 1
            decoder = ExampleDecoder(
                found, decodes_images=True, fast_dct=True, skips=skips, threads=1
            )
            list(decoder.examples([Block.of([record])]))


def test_one_input(data):
    if len(data) > 1:
        (check_features if data.startswith(b"{") else check_csv)(data)


def sound_input(rng):
    if rng.random() < 0.5:
        first, mark = rng.choice([(b"\1", ","), (b"\3", "\t")])
        lines = (mark.join(rng.choices(CELLS, k=2)) for _ in range(rng.randrange(6)))
        return first + "\n".join(lines).encode()
    shape = rng.choices([-1, 0, 1, 2], k=rng.randrange(3))
    encoding = rng.choice(["none", "bytes", "zlib"])
    leaf = rng.choice(
        [tensor(rng.choice(["int8", "bool"]), *shape, encoding=encoding), image(1, 1, 3)]
    )
    described = rng.choice([features, steps])(x=rng.choice([leaf, steps(x=leaf)]))
    keys = "x", "x/shape", "x/value", "x/x", "x/x/ragged_flat_values", "x/x/ragged_row_lengths_0"
    stored = {key: rng.choice([[1], [1, 1], [b"\1"], [b"\0\1"]]) for key in rng.sample(keys, 4)}
    return json.dumps(described).encode() + b"\0" + pbstream.example(stored).SerializeToString()


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    if rng.random() < 0.4:
        data = sound_input(rng)[:max_size]
    return data if data and rng.random() < 0.2 else atheris.Mutate(data, max_size)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-len_control=0"], test_one_input, custom_mutator=mutate)
    atheris.Fuzz()
