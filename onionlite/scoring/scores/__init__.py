"""The scores of a word, and the screen that estimates one."""
