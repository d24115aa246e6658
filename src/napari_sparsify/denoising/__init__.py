"""Noise estimation, the denoisers, and running them over tiles, stores and folders."""
