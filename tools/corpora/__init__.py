"""The texts that the other tools share: public corpora, inserted triggers and awkward strings."""
