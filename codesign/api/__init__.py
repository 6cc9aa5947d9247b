"""The objects that users hold: designs and fronts."""
