"""Web search, and fetching what it finds."""
