"""The second stage of a span's payload: turning values into JSON data without their secrets."""
