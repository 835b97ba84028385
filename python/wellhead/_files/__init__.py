"""File patterns: Watch over them, and the rows of their files."""

from wellhead._files.read import ListedFiles

# Savepoints name it by this path.
ListedFiles.__module__ = __name__
