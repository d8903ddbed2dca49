"""How values are spelled on a span. Those that write spans and those that read them share this."""
