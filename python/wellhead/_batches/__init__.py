"""The transforms that take Arrow batches."""
