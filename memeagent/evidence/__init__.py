"""Grading sentences as evidence for a meme, after BengaliMemeEvidenceNet (Faria et al.)."""
