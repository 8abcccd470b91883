"""Change records on the wire: select, drop and merge."""
