"""The requests of each kind of remote storage."""
