"""A program in use: read its log, choose rows to label, and check that it still earns."""
