"""The agent's rules as pure functions."""
