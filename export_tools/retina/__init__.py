"""Train the 2D networks that segment the retina's vessels."""
