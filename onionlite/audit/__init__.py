"""The search for triggers in a data set or a model, and its report."""
