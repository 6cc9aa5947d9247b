"""The codesigner command."""
