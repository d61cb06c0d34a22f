"""The networks, each defined once for training, prediction and export."""
