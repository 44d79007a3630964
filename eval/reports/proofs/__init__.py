"""The report of `demur proofs run` and `demur proofs check`."""
