"""Backdoors drawn from a seed."""
