"""Pictures, search and the agent's three tools. Internal: `memeagent` holds the public API."""
