"""Scoring explanations: the judge, its keyless proxy, other measures, and the answer key."""
