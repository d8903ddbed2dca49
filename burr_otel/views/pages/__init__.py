"""Renders the viewer's pages. `burr-otel ui` serves them, and `report` packs them into a file."""
