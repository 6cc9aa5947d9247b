"""From float graphs to integer ones: by their own scales, or by calibration."""
