"""MediaWiki sites: their API, and their pages as plain text."""
