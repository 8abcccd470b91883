# For tools/check_versions.py.
conda_forge python=3.14
programs "$PREFIX/env/bin/python3.14"
