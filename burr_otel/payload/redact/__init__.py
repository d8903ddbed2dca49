"""Turns values into JSON data without their secrets. This is the second stage of a payload."""
