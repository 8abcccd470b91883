# The Python of the main test run, with PyTorch. PyPI's build for Linux brings 3 GB of CUDA;
# conda-forge's needs the C++ runtime that comes with conda-forge's Python.
conda_forge python=3.11 pytorch-cpu=2.13
provide PBSTREAM_CI_PYTHON "$PREFIX/env/bin/python"
