"""Whole systems around the accelerator: their projects, simulation and bitstreams."""
