"""Registration on plain arrays: finding the motion of a series, testing it, and undoing it."""
