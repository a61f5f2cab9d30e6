"""Unlearning a backdoor, and the proof that it is gone."""
