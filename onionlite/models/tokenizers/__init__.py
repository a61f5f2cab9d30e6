"""From text to token ids, exactly as the reference libraries do it."""
