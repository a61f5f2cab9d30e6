"""The audit of prompts and responses."""
