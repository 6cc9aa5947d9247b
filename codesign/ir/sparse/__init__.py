"""Index notation, compressed tensors, and what the one means for the other."""
