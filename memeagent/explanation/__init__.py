"""One meme in, a cited answer out."""
