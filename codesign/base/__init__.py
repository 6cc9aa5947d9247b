"""Errors, files and progress: what every layer needs."""
