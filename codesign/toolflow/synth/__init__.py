"""Synthesis, place and route, and the calibration of the area model against them."""
