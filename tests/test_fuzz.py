"""Every target in fuzz/ still runs. A few seeded inputs take the place of the fuzzer."""

import random
import runpy
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
INPUTS = 100
MAX_SIZE = 4096


class SeededFuzzer:
    """What the targets use of Atheris, which needs clang on most platforms."""

    def __init__(self):
        self.rng = random.Random(0)

    def instrument_imports(self, include):
        return nullcontext()

    def instrument_func(self, function):
        return function

    def Mutate(self, data, max_size):
        changed = bytearray(data)
        if changed and self.rng.random() < 0.5:  # sound inputs reach furthest
            changed[self.rng.randrange(len(changed))] = self.rng.randrange(256)
        return bytes(changed[:max_size])

    def Setup(self, argv, test_one_input, custom_mutator=lambda data, max_size, seed: data):
        self.test_one_input, self.mutate = test_one_input, custom_mutator

    def Fuzz(self):
        for seed in range(INPUTS):
            self.test_one_input(self.mutate(self.rng.randbytes(40), MAX_SIZE, seed))
        print(INPUTS)


@pytest.mark.parametrize("target", sorted(path.stem for path in ROOT.glob("fuzz/[a-z]*.py")))
def test_a_target_runs(target):
    # A process of its own, since targets shrink the package's constants.
    command = [sys.executable, "-m", "tests.test_fuzz", target]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, f"{INPUTS}\n"), done.stderr


if __name__ == "__main__":
    sys.modules["atheris"] = SeededFuzzer()
    runpy.run_module(f"fuzz.{sys.argv[1]}", run_name="__main__")
