"""Readers of raw MRI files. They never write."""
