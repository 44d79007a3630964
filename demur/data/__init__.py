"""Questions from files, tables and named datasets, and their splits."""
