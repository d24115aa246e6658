"""Denoising from file to file: one file, or a whole folder."""
