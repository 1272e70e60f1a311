"""What a site collects: result.json, and folders that appear whole."""
