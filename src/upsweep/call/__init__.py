"""One call: its arguments, its results and its errors."""
