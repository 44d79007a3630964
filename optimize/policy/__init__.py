"""Fit a policy to a log. Its columns are the stages, and the rest is as in a compile."""
