"""The methods that explain a meme."""
