"""Riegeli, and ArrayRecord, which is Riegeli with a footer."""
