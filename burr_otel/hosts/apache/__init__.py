"""Traces applications that run on Apache Burr. Start reading at `adapter.py`.

No module here imports Apache Burr, so it need not be installed. That is why its objects are
annotated as `Any`, and its classes are recognized by their names or attributes.
"""
