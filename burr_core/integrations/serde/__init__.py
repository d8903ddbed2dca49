"""Codecs for the values of optional libraries."""
