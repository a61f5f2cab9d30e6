"""One module a command. The only code that prints."""
