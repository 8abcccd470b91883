"""Turn the `*_kernel.py` files into extension modules.

Cython's pure-Python mode cannot inline a function from another module. So shared primitives live
in `*_inline.py` files, and the build puts their text in place of the line that imports them.
Uncompiled, that line is an ordinary import.

Other modules never import `cython`, so that a compiled install works without it. Constants that
they share with a kernel are written `NAME: Final = 3`, which the build turns into a C constant.
"""

import hashlib
import re
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
INLINE_IMPORT = re.compile(r"^from (pbstream[\w.]*_inline) import (?:\([^)]*\)|.*)\n", re.MULTILINE)
SHARED_CONSTANT = re.compile(r"^(\w+): Final = (\d+)\b", re.MULTILINE)
C_CONSTANT = r"\1 = cython.declare(cython.const[cython.int], \2)"
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
}


def kernels() -> dict[str, Path]:
    """Every kernel's module name and source file."""
    paths = sorted(ROOT.glob("pbstream/**/*_kernel.py"))
    return {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}


def spliced(path: Path, seen: set[str]) -> str:
    """The text of `path`, with each inline module that it imports put in once."""

    def text_of(match: re.Match[str]) -> str:
        if match[1] in seen:
            return ""
        seen.add(match[1])
        return spliced(ROOT.joinpath(*match[1].split(".")).with_suffix(".py"), seen)

    text = SHARED_CONSTANT.sub(C_CONSTANT, path.read_text(encoding="utf-8"))
    return INLINE_IMPORT.sub(text_of, text)


def digest(path: Path) -> str:
    """What a module built from today's `path` holds as `SOURCE_DIGEST`."""
    return hashlib.sha256(spliced(path, set()).encode()).hexdigest()


def extension(name: str, path: Path) -> Any:
    """The setuptools extension for one kernel. Paths are relative to the project's root."""
    from Cython.Build import cythonize
    from setuptools import Extension

    source = Path("build", "kernels", f"{name}.py".replace(".", "_", name.count(".")))
    text = f'{spliced(path, set())}\nSOURCE_DIGEST = "{digest(path)}"\n'
    if not source.exists() or source.read_text(encoding="utf-8") != text:
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(text, encoding="utf-8")
    flags = [] if sys.platform == "win32" else ["-O3", "-g0"]
    plain = Extension(name, [str(source)], extra_compile_args=flags)
    [built] = cythonize([plain], compiler_directives=DIRECTIVES, quiet=True)  # type: ignore[no-untyped-call]
    built.optional = True  # no compiler still installs; cythonize drops this, so it is set last
    return built
