"""From blocks to committed files."""
