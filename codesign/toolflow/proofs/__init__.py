"""Machine-checked obligations. Each runs the compiler's own definitions, and never a copy."""
