"""The codecs for the values of optional libraries. Each module is imported on first need."""
