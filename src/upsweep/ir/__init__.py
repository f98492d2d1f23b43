"""What the back ends consume: memory, views, scalar code and the core operations."""
