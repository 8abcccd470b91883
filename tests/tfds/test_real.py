"""Folders that the `tensorflow-datasets` package makes, against what it reads from them."""

import numpy as np
import pytest

import pbstream

pytestmark = pytest.mark.slow
COUNT = 13


@pytest.fixture(scope="module")
def tfds(loopback_only):
    pytest.importorskip("tensorflow")
    module = pytest.importorskip("tensorflow_datasets")
    module.core.utils.gcs_utils._is_gcs_disabled = True
    return module


def kinds(tfds):
    """For each name, a feature and a function that makes its value of a generator and a size."""
    f = tfds.features

    def numbers(dtype, shape, **more):
        def make(rng, size):
            sizes = [size + axis if each is None else each for axis, each in enumerate(shape)]
            return (rng.random(sizes) * 100).astype(dtype)

        return f.Tensor(shape=shape, dtype=dtype, **more), make

    def image(dtype, shape, encoding="png"):
        def make(rng, size):
            sizes = [each or size + 1 for each in shape]
            return (rng.random(sizes) * (255 if dtype == np.uint8 else 65535)).astype(dtype)

        return f.Image(shape=shape, dtype=dtype, encoding_format=encoding), make

    def nested(**children):
        described = f.FeaturesDict({name: feature for name, (feature, _) in children.items()})
        return described, lambda rng, size: {
            k: make(rng, size) for k, (_, make) in children.items()
        }

    def repeated(inner, kind=f.Sequence, least=0, varies=False):
        feature, make = inner
        return kind(feature), lambda rng, size: [
            make(rng, (size + step * varies) % 4) for step in range(size + least)
        ]

    text = f.Text(), lambda rng, size: "é" * size
    label = f.ClassLabel(names=["a", "b b", "c", "d"]), lambda rng, size: size
    box = f.BBoxFeature(), lambda rng, size: f.BBox(0.0, 0.1, 0.5, 1.0)
    step = nested(
        observation=nested(image=image(np.uint8, (4, 5, 3)), state=numbers(np.float64, (2, 3))),
        is_last=numbers(np.bool_, ()),
        packed=numbers(np.float32, (2,), encoding="zlib"),
        instruction=text,
        tags=repeated(numbers(np.int32, ()), least=1),
    )
    return nested(
        id=(f.Scalar(np.int64), lambda rng, size: 0),
        text=text,
        label=label,
        metadata=nested(),
        half=numbers(np.float16, (2,)),
        large=(f.Tensor(shape=(1,), dtype=np.uint64), lambda *_: np.array([2**64 - 1], np.uint64)),
        rows=numbers(np.uint8, (None, 3)),
        raw=numbers(np.float64, (None, 2), encoding="bytes"),
        dynamic=numbers(np.int16, (None, None), encoding="zlib"),
        words=(f.Tensor(shape=(2,), dtype=np.str_), lambda *_: ["a", "b"]),
        grey=image(np.uint8, (None, None, 1)),
        photo=image(np.uint8, (None, 21, 3), "jpeg"),
        grey_photo=image(np.uint8, (9, None, 1), "jpeg"),
        rgba=image(np.uint8, (3, 2, 4)),
        deep=image(np.uint16, (3, 2, 1)),
        deep_colour=image(np.uint16, (3, 2, 3)),
        depth=image(np.float32, (3, 2, 1)),
        video=(
            f.Video((None, 2, 2, 3)),
            lambda rng, n: rng.integers(0, 255, (n + 1, 2, 2, 3), "u1"),
        ),
        audio=(f.Audio(), lambda rng, size: rng.integers(-99, 99, size)),
        objects=repeated(nested(box=box, label=label)),
        ragged=repeated(repeated(numbers(np.float32, (2,))), varies=True),
        deeper=repeated(repeated(repeated(text), varies=True), varies=True),
        pair=(f.Translation(["de", "en"]), lambda *_: {"de": "ja", "en": "yes"}),
        many=(f.TranslationVariableLanguages(), lambda *_: {"de": ["ja", "doch"], "en": "yes"}),
        steps=repeated(step, f.Dataset, least=1),
    )


def built(tfds, folder, described, make, form):
    class Kinds(tfds.core.GeneratorBasedBuilder):
        name = f"kinds_{form}"
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=described)

        def _split_generators(self, manager):
            return {"train": self._generate_examples(COUNT), "test": self._generate_examples(3)}

        def _generate_examples(self, count):
            rng = np.random.default_rng(count)
            for number in range(count):
                yield number, {**make(rng, number % 4), "id": 100 * count + number}

    builder = Kinds(data_dir=folder, file_format=form)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=3))
    return builder


@pytest.fixture(scope="module")
def builder(tfds, tmp_path_factory):
    return built(tfds, tmp_path_factory.mktemp("tfds"), *kinds(tfds), "tfrecord")


def assert_same(ours, theirs, where=""):
    import tensorflow as tf

    if isinstance(theirs, tf.data.Dataset):
        theirs = tf.nest.map_structure(lambda *steps: list(steps), *theirs)
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}/{key}")
    elif isinstance(theirs, tf.RaggedTensor | list):
        count = len(theirs) if isinstance(theirs, list) else int(theirs.nrows())
        assert len(ours) == count, where
        for row in range(count):
            assert_same(ours[row], theirs[row], where)
    else:
        theirs = theirs.numpy() if isinstance(theirs, tf.Tensor) else theirs
        assert type(ours) is type(theirs), where
        if not isinstance(theirs, bytes | None):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        assert np.array_equal(ours, theirs), where


def in_order(tfds, builder, split, **options):
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return builder.as_dataset(split, read_config=config, **options)


def test_values_types_and_shapes(tfds, builder):
    examples = pbstream.tfds.load(builder.data_dir, "train")
    theirs = list(in_order(tfds, builder, "train"))
    assert len(examples) == len(theirs) == COUNT
    for ours, expected in zip(examples, theirs, strict=True):
        assert_same(ours, expected)
    assert_same(examples[7], theirs[7])
    names = builder.info.features["label"].names
    assert examples.info.class_names == {"label": names, "objects/label": names}


def test_slices(tfds, builder):
    only_ids = {"decoders": tfds.decode.PartialDecoding({"id"})}
    for split in (
        *("all", "train[:2]+train[5:]", "train[-3:]+test", "train[:50%]", "train[12.5%:-30%]"),
        *("train[1shard]", "train[:1shard]", "train[-2shard:]", "train[3:1_0]"),
    ):
        theirs = [int(each["id"]) for each in in_order(tfds, builder, split, **only_ids)]
        ours = pbstream.tfds.load(builder.data_dir, split, select="id")
        assert [each["id"] for each in ours] == theirs, split


def test_shares_of_an_untouched_folder_need_no_count_of_its_shards(builder, monkeypatch):
    """The count would read a shard twice. The stated bytes show that it is whole."""
    monkeypatch.delattr("pbstream.reading.splits._length_checked")
    shares = [pbstream.read(f"{builder.data_dir}#train", shard=(at, 7)) for at in range(7)]
    assert sum(len(list(share)) for share in shares) == COUNT


def test_array_record_with_optional_features_and_jpeg(tfds, tmp_path):
    f = tfds.features
    described = f.FeaturesDict(
        {
            "id": np.int64,
            "photo": f.Image(shape=(8, 8, 3), encoding_format="jpeg"),
            "x": f.Tensor(shape=(2,), dtype=np.int32, optional=True),
            "note": f.Text(optional=True),
        }
    )

    def make(rng, size):
        present = {"x": [size, 1], "note": "a"} if size else {"x": None, "note": None}
        return {"photo": rng.integers(0, 255, (8, 8, 3), "u1"), **present}

    builder = built(tfds, tmp_path, described, make, "array_record")
    ours, theirs = (
        pbstream.tfds.load(builder.data_dir, "train[2:]"),
        builder.as_data_source("train[2:]"),
    )
    assert len(ours) == len(theirs)
    for number, example in enumerate(ours):
        expected = theirs[number]
        assert_same(example, {**expected, "id": np.int64(expected["id"])})
