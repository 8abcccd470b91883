"""Records behind length prefixes: TFRecord, delimited and fixed-width."""
