"""The test for rewritten poison, which compares the data with trusted texts."""
