"""Reads a source into a folder, under the install's source policy. It runs in worker processes."""
