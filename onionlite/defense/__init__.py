"""Words, suspicion scores, thresholds and the guard."""
