# The Python of the main test run, with PyTorch. PyPI's build for Linux brings 3 GB of CUDA.
conda_forge python=3.11 pip pytorch-cpu=2.13
# Without its dependencies, one of which is that build. The `peers` group brings the others.
env/bin/python -m pip install --quiet --no-deps torchdata==0.11.0
provide PBSTREAM_CI_PYTHON "$PREFIX/env/bin/python"
# This PyTorch needs a newer C++ runtime than Debian's, which a wheel imported before it would load.
echo "import ctypes; ctypes.CDLL('$PREFIX/env/lib/libstdc++.so.6')" \
  >env/lib/python3.11/site-packages/libstdc++.pth
