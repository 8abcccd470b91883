"""Compile the kernels. Everything else about the package is in pyproject.toml."""

import os
import runpy

from setuptools import setup

build = runpy.run_path("tools/kernels.py")
setup(
    ext_modules=[build["extension"](*kernel) for kernel in build["kernels"]().items()],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
