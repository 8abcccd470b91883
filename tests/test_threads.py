import subprocess
import sys

import pytest

import pbstream
from pbstream.threads import ahead, ordered_map


def numbers_then_fault():
    yield from range(50)
    raise OSError("gone")


@pytest.mark.parametrize("relay", [ahead, lambda items: ordered_map(abs, items, 3)])
def test_items_before_a_fault_come_first(relay):
    taken = []
    with pytest.raises(OSError, match="gone"):
        taken.extend(relay(numbers_then_fault()))
    assert taken == list(range(50))


def test_large_compressed_files_in_an_exit_handler(tmp_path):
    script = (
        "import atexit, pbstream\n"
        "pbstream.write('a.gz', [b'x' * 1000] * 9000)\n"
        "atexit.register(lambda: pbstream.write('b.gz', pbstream.read('a.gz')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert pbstream.count(tmp_path / "b.gz") == 9000
