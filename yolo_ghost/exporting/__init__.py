"""The export command: files for other engines, checked against torch."""
