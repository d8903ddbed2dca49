"""Defines how values are written on a span, for the code that writes spans and that reads them."""
