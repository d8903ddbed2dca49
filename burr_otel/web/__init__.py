"""This package is the web server of `burr-otel ui`.

`server` speaks HTTP on loopback, and `access` checks each request's token. `routes` picks the page
for a URL, and `watcher` keeps the traces up to date. The pages are in `burr_otel.views.pages`.
"""
