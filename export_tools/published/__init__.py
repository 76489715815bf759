"""The published networks, from the authors' MATLAB files to a model set."""
