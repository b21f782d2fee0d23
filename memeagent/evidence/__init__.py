"""Grading sentences as evidence for a meme, after BengaliMemeEvidenceNet (Faria et al.)."""

from memeagent.evidence.rankers import Ranked, Ranker
from memeagent.evidence.storage import load_ranker
from memeagent.evidence.text import split_sentences

__all__ = ["Ranked", "Ranker", "load_ranker", "split_sentences"]
