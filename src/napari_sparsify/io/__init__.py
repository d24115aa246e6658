"""Reading and writing images with their axes, with one module for each format."""
