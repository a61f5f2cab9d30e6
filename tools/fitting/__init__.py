"""The scripts that fit the weights and write the tables which ship in the package."""
