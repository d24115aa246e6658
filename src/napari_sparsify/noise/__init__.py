"""Measuring noise in plain arrays, and weighing the evidence that it is noise."""
