"""Applying guides to someone else's LangChain tools and prompt."""
