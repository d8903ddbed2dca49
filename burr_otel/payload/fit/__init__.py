"""The last stage of a span's payload: fitting redacted values into the bytes that it may take."""
