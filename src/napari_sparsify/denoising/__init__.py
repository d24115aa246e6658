"""The call, its options, the plan and its tiles."""
