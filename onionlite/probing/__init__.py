"""A classifier as a black box, the trusted rows, and the probe."""
