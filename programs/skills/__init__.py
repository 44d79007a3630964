"""The three skills of a chain, one a file, and the model call that they are made of."""
