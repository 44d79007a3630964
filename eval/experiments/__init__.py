"""The study's grid, the pure bet and the proof runs."""
