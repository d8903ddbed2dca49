"""What a span says of the user's values: view them, redact them, and fit them to a budget."""
