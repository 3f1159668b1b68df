"""Time, memory and recovery."""
