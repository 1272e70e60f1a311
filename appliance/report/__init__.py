"""The report page and the summary image."""
