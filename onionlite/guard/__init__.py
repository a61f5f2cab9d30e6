"""Filtering a classifier's inputs."""
