"""The report of `demur compile`."""
