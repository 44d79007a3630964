"""Models: the embedded one and hosted ones, behind one cache and one meter."""
