import runpy
from pathlib import Path

import pbstream
from pbstream.protos import Example

EXAMPLE = Path(__file__).parents[2] / "examples" / "clean_reviews.py"


def test_clean_reviews(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [str(EXAMPLE), str(tmp_path)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    raw = pbstream.read_table(tmp_path / "reviews.tfrecord", Example, schema="infer").to_pylist()
    clean = pbstream.read_table(tmp_path / "clean@4.tfrecord.gz", Example, schema="infer")
    assert clean.to_pylist() == [
        {
            "id": row["id"],
            "stars": row["stars"],
            "text": row["text"].lower(),
            "length": row["text"].count(" ") + 1,
        }
        for row in raw
        if row["stars"] != 3
    ]
    assert f"wrote {len(clean)}" in capsys.readouterr().out
