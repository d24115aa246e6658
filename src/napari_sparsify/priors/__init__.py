"""What removes white noise from a block of any dimension: shrinkage, groups and pursuit."""
