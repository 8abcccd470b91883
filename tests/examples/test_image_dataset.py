import runpy
from pathlib import Path

import pytest

import pbstream
from pbstream.protos import Example

EXAMPLE = Path(__file__).parents[2] / "examples" / "image_dataset.py"


@pytest.mark.slow
def test_image_dataset(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [str(EXAMPLE), str(tmp_path)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "49 duplicates, 1 unreadable" in capsys.readouterr().out
    numbers = []
    for name in "train", "test":
        for row in pbstream.read(
            tmp_path / "dataset" / f"{name}@*.tfrecord", Example, as_dict=True
        ):
            [image], path = row["image"], tmp_path / "images" / row["path"][0].decode()
            assert image == path.read_bytes()
            assert (pbstream.stable_hash(image) % 100 < 90) == (name == "train")
            numbers.append(int(path.stem))
    assert numbers[:20] != sorted(numbers[:20])
    assert sorted(numbers) == list(range(250))
    assert "299.ppm" in (tmp_path / "unreadable.jsonl").read_text()
