"""From a scan to a vessel mask, by the stages of a model set."""
