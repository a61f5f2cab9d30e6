"""Backdoors drawn from a seed, behind tools/challenge."""
