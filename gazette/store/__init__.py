"""Where an application keeps its state."""
