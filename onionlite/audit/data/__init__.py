"""The audit of labelled data."""
