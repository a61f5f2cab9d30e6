"""Words, spans, folding and editing a text. Nothing here needs torch."""
