"""Running a model: the Detector, NMS and the runtimes."""
