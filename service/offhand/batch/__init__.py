"""Answering every row of a file."""
