"""Scoring detections, and the reports on them."""
