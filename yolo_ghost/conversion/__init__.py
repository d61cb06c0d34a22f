"""Turning a network into ONNX, OpenVINO and ncnn files."""
