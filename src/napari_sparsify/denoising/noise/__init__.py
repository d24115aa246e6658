"""Measuring an image's noise, and making it white."""
