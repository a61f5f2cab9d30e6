"""Rows in and out: the formats, then the columns and the labels."""
