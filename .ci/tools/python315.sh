# For tools/check_versions.py.
conda_forge python=3.15
programs "$PREFIX/env/bin/python3.15"
