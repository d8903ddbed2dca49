"""Looks into the objects that JSON cannot express. This is the first stage of a payload."""
