"""What every job needs: errors, limits, boxes, the model spec, files and threads."""
