"""Connects the recorder to the hosts, which are the runtimes that can be traced.

`core.py` is the hook that passes the events of `burr_core` to the recorder. `apache/` builds the
same events from Apache Burr's hook calls. `workers.py` carries a hook to another process.
"""
