"""The analyses of a cortex scan, a retina and a given mask. They only put stages in order."""
