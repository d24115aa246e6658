"""Images in and out, with their axes: one module for each format."""
