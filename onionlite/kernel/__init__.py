"""Token sequences in, log-probabilities out."""
