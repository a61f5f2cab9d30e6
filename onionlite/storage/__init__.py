"""Files and folders that are whole or absent, with locks, journals and format versions."""
