"""Integrations: whether their image runs, and what a sandbox of a given user gets of them."""
