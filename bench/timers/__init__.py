"""What pending timers cost."""
