"""The pinned models and data sets, the cache, and the only code that uses the network."""
