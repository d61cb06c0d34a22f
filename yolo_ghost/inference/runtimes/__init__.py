"""The libraries that can run a model, behind one protocol. Each is imported on demand."""
