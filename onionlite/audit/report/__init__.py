"""The report that all three audits share: its file, its page and its recheck."""
