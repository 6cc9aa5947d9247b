"""The stages of validation. Each gives all the issues that it finds."""
