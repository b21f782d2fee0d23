"""The guide format and the loop that learns guides, for any tool-using agent. Internal."""
