"""Array libraries, their memory and their types."""
