"""Plan splits, process each into a part, and commit: the steps of `convert` and of Beam."""
