"""The pre-trained classifiers, one module for each architecture."""
