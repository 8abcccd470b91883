"""Codecs, and the tables of restart points that let a compressed file be entered midway."""
