"""Readers that turn model files and built-in examples into workloads."""
