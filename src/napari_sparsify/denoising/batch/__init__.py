"""Denoising to a store, and whole folders."""
