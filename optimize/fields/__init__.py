"""Compile a program with several outputs."""
