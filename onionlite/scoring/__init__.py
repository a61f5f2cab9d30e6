"""ONION: a suspicion score for each word or span, with its presets, profiles and calibration."""
