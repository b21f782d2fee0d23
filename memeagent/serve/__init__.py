"""`memeagent serve`: a page and an HTTP API over one agent."""
