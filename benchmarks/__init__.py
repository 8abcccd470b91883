"""Times pbstream beside its peers: `python -m benchmarks --help`."""
