"""The first stage of a span's payload: looking into the objects that JSON lacks."""
