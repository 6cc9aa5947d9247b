"""Event-driven tasks: each runs as soon as its inputs are ready."""
