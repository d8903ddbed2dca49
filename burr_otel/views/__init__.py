"""Answers as terminal text, as JSON and as a page."""
