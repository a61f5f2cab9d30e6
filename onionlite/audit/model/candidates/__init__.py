"""The ways in which a model audit arrives at its candidate triggers."""
