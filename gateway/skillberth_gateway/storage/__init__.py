"""Threads, runs and checkpoints, in SQLite or PostgreSQL."""
