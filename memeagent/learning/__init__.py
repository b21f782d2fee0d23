"""`adapt` and `learn`: learning guides, and writing them up."""
