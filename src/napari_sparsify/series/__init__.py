"""A series: its motion, scenes, atoms and traces, and the store that holds them."""
