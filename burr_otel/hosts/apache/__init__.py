"""Apache Burr as a second host. Nothing here imports it."""
