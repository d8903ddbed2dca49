"""Presents the results of analysis and replay as terminal text, as JSON and as HTML pages."""
