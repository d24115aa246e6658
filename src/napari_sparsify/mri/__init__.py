"""Scans and their files, sampling, coils, encoding operators and reconstruction."""
