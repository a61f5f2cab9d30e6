"""From the names that a user types to the tables and functions that they stand for."""
