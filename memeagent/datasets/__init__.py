"""Memes with reference explanations or labels, from a table or a folder."""

from memeagent.datasets.reader import read_dataset
from memeagent.datasets.records import Dataset, Meme

__all__ = ["Dataset", "Meme", "read_dataset"]
