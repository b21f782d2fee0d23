"""Scoring explanations and verdicts against a data set."""

FULL_MARKS = 15
