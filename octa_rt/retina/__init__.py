"""The human retina: layers, vessels in 3D from a 2D network, and their measures."""
