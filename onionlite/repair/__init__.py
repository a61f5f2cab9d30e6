"""Removing a backdoor from a model, and the proof that it is gone."""
