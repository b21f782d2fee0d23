"""A model in this process, on `transformers`."""
