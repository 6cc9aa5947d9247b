"""Generated C, compiled for the machine at hand and run on its threads."""
