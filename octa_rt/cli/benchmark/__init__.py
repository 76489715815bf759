"""Time each stage on this computer, and compare computers."""
