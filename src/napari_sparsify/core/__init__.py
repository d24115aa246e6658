"""Patches, threads, progress, axes and metrics: what every method stands on."""
