"""A network as a graph for other engines: ONNX and ncnn."""
