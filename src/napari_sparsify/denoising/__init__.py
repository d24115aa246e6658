"""Denoising an image or a series: the call, its plan, its blocks and its result."""
