"""Compile with the user's own DSPy module as the answer skill: its rows and its demonstrations."""
