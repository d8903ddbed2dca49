"""Finds secrets: by their names, by their formats, and by their places in text and containers."""
