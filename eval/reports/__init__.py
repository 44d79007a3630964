"""Tables, plots, verdicts and pages: what all reports share, and a folder or file for each."""
