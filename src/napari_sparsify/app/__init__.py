"""The three tools with no toolkit: their settings, jobs, runs, previews and code."""
