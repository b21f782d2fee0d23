"""`serve --review`: people decide on results, and their decisions become a data set."""
