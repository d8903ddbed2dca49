"""The real SDKs, each called as its own documentation shows."""
