"""One module for each file format, with its `read` and `respell`."""
