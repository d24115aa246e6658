"""Each tool's input and settings, and the calls that they stand for."""
