"""The HTTP routes: thin adapters over the services."""
