"""The paper's grid of data sets, victims and attacks."""
