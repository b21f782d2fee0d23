"""Entries from a wiki: from its site, an XML export, or a ZIM archive."""
