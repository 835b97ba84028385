"""Formats, schemas and bad rows, for every source that decodes rows."""
