"""Parquet: a row for each record."""
