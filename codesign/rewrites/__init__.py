"""The egglog language, its named rules, and saturation."""
