"""One adapter for each runtime that can be traced."""
