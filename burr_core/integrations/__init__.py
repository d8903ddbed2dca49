"""Optional libraries. Nothing here is imported until it is used."""
