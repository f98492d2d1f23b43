"""The core operations on each kind of device."""
