"""Tables in and out, pinned files, and the one module that uses the network."""
