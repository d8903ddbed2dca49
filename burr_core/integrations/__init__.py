"""Support for optional libraries, such as pydantic and Ray.

The runtime imports none of these modules until it needs one, so the libraries can be absent.
"""
