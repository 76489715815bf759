"""The retina's layers, and its vessels in 3D from a 2D network."""
