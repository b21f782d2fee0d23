"""The meme agent: the meme that it is given, its tools and turns, and the answer that it gives."""
