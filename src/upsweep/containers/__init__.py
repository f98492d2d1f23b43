"""Arrays that need no framework."""
