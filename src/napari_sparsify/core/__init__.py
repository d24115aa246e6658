"""What every method builds on: arrays, axes, patches, blocks, the executor, progress, metrics."""
