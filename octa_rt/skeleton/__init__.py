"""From a mask to its one-voxel centrelines."""
