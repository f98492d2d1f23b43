"""Tables of integer keys: direct ones for a narrow range, and hash tables for any other."""
