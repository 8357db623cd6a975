"""Executors, which run a plan's scenes on Ray or as a job array."""
