"""Pipelines of stream operators as data: what they are made of, and the cycles that they take."""
