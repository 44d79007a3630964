"""Run methods over labelled questions, and work out S, its interval and the skills."""
