"""Training a detector, and distilling a backbone."""
