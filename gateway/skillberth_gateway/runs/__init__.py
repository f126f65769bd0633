"""Runs: what a caller may ask for, running it under a lease, and following it from any replica."""
