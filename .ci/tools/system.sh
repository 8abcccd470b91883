# The compiler for the kernels, with a cache so that a second build for one Python is quick; uv; and
# `ip`, which brings up loopback in the tests' network namespace.
debian gcc libc6-dev ccache iproute2
python3 -m venv env
env/bin/pip install --quiet uv
programs "$PREFIX/env/bin/uv"
provide CC "ccache gcc"
