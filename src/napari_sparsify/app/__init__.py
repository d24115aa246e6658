"""The tools with no GUI toolkit: their settings, jobs, runs, previews and code."""
