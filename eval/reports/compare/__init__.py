"""The report of `demur compare`."""
