"""Labelled data sets, read in place, and their augmentation."""
