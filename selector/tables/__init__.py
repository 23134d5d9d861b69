"""What one process knows about the calls in flight and how earlier ones went."""
