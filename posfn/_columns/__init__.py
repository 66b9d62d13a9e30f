"""Read a table: its frames, the kinds of its columns, and each column's features."""
