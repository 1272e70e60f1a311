"""The durable record: which files were seen, and what became of each series."""
