"""`pbstream.tfds.load` on folders written by hand, bad ones among them."""

import io
import json
import pickle
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import pbstream
from pbstream.tfds import dataset, decoding, images, load
from tests.tfds.support import (
    PREFIX,
    features,
    image,
    make_folder,
    node,
    numbered,
    png,
    steps,
    tensor,
)

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 4, 5, 3), np.uint8)
EPISODE = features(
    steps=steps(observation=features(image=image(4, 5, 3)), action=tensor("float32", 2)),
    id=tensor("int64"),
)


def episode(**changes):
    frames = list(map(png, FRAMES))
    return {"steps/observation/image": frames, "steps/action": [0.5] * 6, "id": 7, **changes}


def loaded(described, *examples, **options):
    return load(make_folder("d", described, {"train": [examples]}), "train", **options)


def ids(examples):
    return [int(example["id"]) for example in examples]


def test_it_is_a_sequence_that_pickles(monkeypatch):
    monkeypatch.setattr(dataset, "MOST_OPEN_SHARDS", 1)
    examples = load(numbered(), "train[20:90]")
    assert ids(examples[::30]) == [20, 50, 80] and examples[-1]["id"].dtype == np.int32
    twin = pickle.loads(pickle.dumps(examples))
    assert repr(twin) == repr(examples) != repr(load("d", "train[20:90]", select="id"))
    assert len(twin) == 70 and ids(twin) == list(range(20, 90))
    assert ids(twin.__getitems__(np.array([69, 0]))) == [89, 20]
    with pytest.raises(IndexError):
        examples[70]
    assert examples.info.splits == {"train": 100, "test": 10}
    assert examples.info.class_names == {"label": ["cat", "dog"]}


def test_the_split_may_follow_the_folder_as_in_a_source():
    numbered()
    assert ids(pbstream.tfds.load("d#train[1:3]")) == ids(pbstream.tfds.load("d", "train"))[1:3]
    with pytest.raises(pbstream.NoMatchError, match="mnist: no such folder"):
        pbstream.tfds.load("mnist", "train")


def test_shares_and_shuffles():
    examples = load(numbered(), "train", shuffle=1)
    assert ids(examples) == ids(examples) != ids(examples.iterate(shuffle=2))
    shares = [ids(examples.iterate(shard=(n, 2))) for n in range(2)]
    assert sorted(shares[0] + shares[1]) == list(range(100)) and shares[0] != sorted(shares[0])


@pytest.mark.parametrize("threads", [1, 2])
def test_an_episode_has_a_leading_step_axis(monkeypatch, threads):
    monkeypatch.setattr(decoding, "TASK_SIZE", 100)
    *full, empty = loaded(EPISODE, *[episode()] * 5, {"id": 8}, threads=threads)
    for each in full:
        assert np.array_equal(each["steps"]["observation"]["image"], FRAMES)
        assert each["steps"]["action"].shape == (3, 2) and each["steps"]["action"].flags.writeable
    assert len(full) == 5 and empty["steps"]["observation"]["image"].shape == (0, 4, 5, 3)


def jpeg(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@pytest.mark.parametrize("has_simplejpeg", [True, False])
def test_frames_of_mixed_shapes_and_formats_decode_as_they_would_alone(monkeypatch, has_simplejpeg):
    if not has_simplejpeg:
        monkeypatch.setattr(images, "simplejpeg", None)
    usual = jpeg(FRAMES[0])
    tables = usual.index(b"\xff\xdb")
    files = [usual, jpeg(FRAMES[0][:2]), png(FRAMES[1]), jpeg(FRAMES[2][..., 0])]
    files += [jpeg(FRAMES.reshape(12, 5, 3)), usual[:tables] + b"stray" + usual[tables:]]
    described = features(steps=steps(x=image(-1, -1, 3)))
    examples = loaded(described, {"steps/x": files * 4}, {"steps/x": [usual, usual[:-30]] * 8})
    for found, file in zip(examples[0]["steps"]["x"], files * 4, strict=True):
        expected = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"), int)
        assert found.shape == expected.shape and abs(found - expected).max() <= 4
    with pytest.raises(pbstream.DecodeError, match="record 1"):
        examples[1]


def test_each_frame_has_its_own_channels_where_none_are_stated():
    files = [jpeg(FRAMES[0][..., 0]), jpeg(FRAMES[1])]
    [found] = loaded(features(steps=steps(x=image(4, 5, -1))), {"steps/x": files})
    assert [frame.shape for frame in found["steps"]["x"]] == [(4, 5, 1), (4, 5, 3)]


def test_pixels_are_decoded_only_a_little_ahead(monkeypatch):
    monkeypatch.setattr(decoding, "TASK_SIZE", 100)
    decoded, decode = [], images.Frames.decode
    monkeypatch.setattr(images.Frames, "decode", lambda *a: decoded.append(decode(*a)))
    examples = iter(loaded(EPISODE, *[episode()] * 200, threads=2))
    next(examples), next(examples)
    assert 2 <= len(decoded) <= 20


def test_numbers_that_are_not_packed_and_unknown_fields():
    entry = b"\x0a\x01x\x12\x06\x1a\x04\x08\x07\x08\x09"
    record = b"\x0a\x0d\x0a\x0b" + entry + b"\x28\x01"
    [found] = loaded(features(x=tensor("int16", 2)), record)
    assert found["x"].tolist() == [7, 9] and found["x"].dtype == np.int16


def test_only_what_is_selected_is_decoded(monkeypatch):
    stored = episode(id=b"wrong")
    monkeypatch.setitem(sys.modules, "PIL", None)
    [found] = loaded(EPISODE, stored, select="steps/action")
    assert list(found) == ["steps"] and list(found["steps"]) == ["action"]
    [found] = load("d", select=["steps/observation"], decode_images=False)
    assert list(found["steps"]["observation"]["image"]) == stored["steps/observation/image"]
    with pytest.raises(pbstream.Error, match=r"pbstream\[images\]"):
        load("d")
    with pytest.raises(pbstream.Error, match="names 'step', but the features are steps/obs"):
        load("d", select="step")


RAGGED = node("Sequence", "sequence", feature=tensor("int64"), length="-1")
RAGGED = node("Sequence", "sequence", feature=RAGGED, length="-1")


@pytest.mark.parametrize(
    ("described", "stored", "cause"),
    [
        (EPISODE, episode(id=[1, 2]), "'id' int64 of shape [], but it has 2 values"),
        (EPISODE, episode(id=1.5), "'id'"),
        (EPISODE, episode(id=None), "'id' int64 of shape [], but it is missing"),
        (EPISODE, episode(**{"steps/action": [0.5] * 5}), "it has 5 values"),
        (EPISODE, episode(**{"steps/action": [0.5] * 4}), "it has 2 steps, and others have 3"),
        (features(x=tensor("uint8")), {"x": 256}, "it has the value 256"),
        (features(x=tensor("bool")), {"x": 2}, "it has the value 2"),
        (features(x=image(5, 4, 3)), {"x": png(FRAMES[0])}, "an image of 4 by 5"),
        (features(x=image(4, 5, 3)), {"x": png(FRAMES[0])[:70]}, "does not decode"),
        (features(x=image(4, 5, 3)), {"x": b"%!PS-Adobe-3.0 EPSF-3.0"}, "no known format"),
        (features(x=tensor("int32", 2, encoding="bytes")), {"x": bytes(7)}, "it has 7 bytes"),
        (features(x=tensor("int8", 2, encoding="zlib")), {"x": b"abc"}, "does not decompress"),
        (features(x=tensor("int8", 2, encoding="zlib")), {"x": zlib.compress(bytes(99))}, "many"),
        (
            features(x=tensor("int8", -1, -1, encoding="bytes")),
            {"x/shape": [2**40, 2**40], "x/value": b"a"},
            "it has 1 values",
        ),
        (
            features(x=RAGGED),
            {"x/ragged_flat_values": [1, 2], "x/ragged_row_lengths_0": [3, -1]},
            "do not add up",
        ),
    ],
)
def test_a_record_that_contradicts_its_features_is_named(described, stored, cause):
    examples = loaded(described, {key: value for key, value in stored.items() if value is not None})
    for read in list, lambda sequence: sequence[0]:
        with pytest.raises(pbstream.DecodeError) as caught:
            read(examples)
        assert cause in str(caught.value)
        assert (caught.value.path, caught.value.index) == ("d/toy-train.tfrecord-00000-of-00001", 0)


def test_an_unknown_kind_comes_as_stored_and_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    custom = {"pythonClassName": "trap.Mesh", "jsonFeature": {"json": "{}"}}
    with pytest.warns(UserWarning, match=r"does not decode the feature '[ab]' \(Mesh\)"):
        examples = loaded(features(a=custom, b=custom), {"a": [1.5], "b/faces": [1, 2]})
    [found] = examples
    assert found["a"].tolist() == [1.5] and found["b"]["faces"].tolist() == [1, 2]
    assert examples.info.features["a"].kind == "unknown" and "trap" not in sys.modules


def test_the_older_form_of_features():
    def old(name, content, **more):
        return {"type": PREFIX + name, "content": content, **more}

    newer = json.dumps({"shape": {"dimensions": ["2"]}, "dtype": "int8"})
    children = {
        "x": old("Tensor", {"shape": [None, 2], "dtype": "float32", "encoding": "none"}),
        "y": old("Tensor", newer, proto_cls="tensorflow_datasets.TensorFeature"),
        "words": old("Sequence", {"feature": old("Text", {}), "length": None}),
        "label": old("ClassLabel", {"num_classes": 3}),
    }
    stored = {"x": [0.5] * 4, "y": [1, 2], "words": ["a"], "label": 2}
    [found] = loaded(old("FeaturesDict", children), stored)
    assert (found["x"].shape, found["y"].dtype) == ((2, 2), np.int8)
    assert (found["words"].tolist(), found["label"]) == ([b"a"], 2)


@pytest.mark.parametrize("described", [[], {}, features(x=3), features(x=tensor("int8", "two"))])
def test_malformed_features_are_named(described):
    with pytest.raises(pbstream.Error, match=r"d/features\.json is malformed"):
        loaded(described, {"x": 1})


@pytest.mark.slow
def test_grain_and_pytorch_take_it():
    grain, torch = pytest.importorskip("grain"), pytest.importorskip("torch")
    examples = load(numbered(form="array_record"), "train[:40]")
    assert sorted(ids(grain.MapDataset.source(examples).shuffle(0))) == list(range(40))
    batches = torch.utils.data.DataLoader(examples, batch_size=8, num_workers=2)
    assert torch.cat([batch["id"] for batch in batches]).tolist() == list(range(40))


def test_the_example_makes_batches_of_windows(monkeypatch, capsys):
    from examples import rlds_batches

    monkeypatch.setattr(rlds_batches, "WINDOW", 2)
    monkeypatch.setattr(rlds_batches, "MIXED_WINDOWS", 5)
    rlds_batches.main(make_folder("d", EPISODE, {"train": [[episode()] * 20]}), "train")
    shapes = "{'image': (32, 4, 5, 3), 'actions': (32, 2, 2)}"
    assert f"epoch 1: 20 episodes, 2 batches such as {shapes}" in capsys.readouterr().out


def test_the_first_example_needs_no_slow_import():
    script = (
        "import sys, pbstream.tfds; next(iter(pbstream.tfds.load(sys.argv[1])));"
        "sys.exit(str({'pandas', 'tensorflow', 'fsspec'} & set(sys.modules) or '') or 0)"
    )
    folder = make_folder("d", EPISODE, {"train": [[episode()]]})
    subprocess.run([sys.executable, "-c", script, folder], check=True)


def test_an_empty_dict_of_features_is_kept():
    """Many RLDS datasets have such an `episode_metadata`."""
    described = features(metadata=features(), steps=steps(x=tensor("int64"), extras=features()))
    folder = make_folder("d", described, {"train": [[{"steps/x": [1, 2]}]]})
    [episode] = load(folder)
    assert episode["metadata"] == episode["steps"]["extras"] == {}
    assert episode["steps"]["x"].tolist() == [1, 2]
    assert list(load(folder, select="metadata")) == [{"metadata": {}}]
