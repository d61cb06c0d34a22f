"""Scores of detections against the truth. Both use the same class indices."""
