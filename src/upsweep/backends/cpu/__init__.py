"""The core operations as loops emitted through llvmlite."""
