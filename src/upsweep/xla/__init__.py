"""JAX arrays. They are immutable and may be mere tracers, so a call on them takes a detour."""
