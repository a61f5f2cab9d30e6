"""The audit of a classifier."""
