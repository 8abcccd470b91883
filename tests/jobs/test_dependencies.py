"""`resume` never mixes the results of old code or data with those of new."""

import json
import os
import subprocess
import sys

import pytest

import pbstream
from pbstream.protos import Example

FILES = {
    "cached.py": "import functools\n@functools.cache\ndef value():\n    return 1\n",
    "package/__init__.py": "",
    "package/inner.py": "def value():\n    return 1\n",
    "helper.py": "def value():\n    import deep\n    return deep.VALUE\n",
    "deep.py": "VALUE = 1\n",
    "late.py": "VALUE = 1\n",
    "weights.txt": "1",
    "lazy-0.txt": "1",
    "mapped.txt": "1",
    "script.py": """
import json, os, sys
import helper, package.inner, pbstream
from cached import value
from pbstream.protos import Example

class Score:
    def setup(self):
        self.weight = int(open("weights" + os.extsep + "txt").read())

    def __call__(self, example):
        import late, pyarrow

        if pbstream.to_dict(example)["id"] == [int(os.environ["STOP"])]:
            raise ValueError
        parts = value(), package.inner.value(), helper.value(), late.VALUE, self.weight
        lazy = int(open(f"lazy-{len(parts) - 5}.txt").read())
        unseen = int(pyarrow.OSFile("mapped.txt").read())
        return pbstream.example({"total": sum(parts) + lazy + unseen})

print(pbstream.convert("in", "out", Example, map=Score(), resume=True, jobs=1).reused)
""",
}


def run(folder, stop):
    command = [sys.executable, "-B", "script.py"]
    environment = {**os.environ, "STOP": str(stop)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("edited", [None, *(name for name in FILES if "1" in FILES[name][-3:])])
def test_only_results_of_todays_code_and_data_are_kept(tmp_path, edited):
    (tmp_path / "package").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    pbstream.write(tmp_path / "in", (pbstream.example({"id": n}) for n in range(40)))
    assert "ValueError" in run(tmp_path, 30).stderr
    if edited:
        (tmp_path / edited).write_text(FILES[edited].replace("1", "11"))
    done = run(tmp_path, -1)
    totals = pbstream.read_table(tmp_path / "out", Example)["total"].to_pylist()
    assert totals == [[17 if edited else 7]] * 40
    assert json.loads(done.stdout) == (0 if edited else 7)
