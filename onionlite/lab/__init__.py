"""Attacks, training, evaluation and the baseline defenses."""
