"""`make bench`. docs/performance.md gives the method."""
