"""What `skillberth audit` reads from logs, and how it prints."""
