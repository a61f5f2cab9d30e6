"""Checks that are too slow, or need too much of the machine, to be tests."""
