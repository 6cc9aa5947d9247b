"""From a saturated e-graph to a front of mappings."""
