"""One set of HTML pages. `burr-otel ui` serves them, and `report` packs them into a file."""
