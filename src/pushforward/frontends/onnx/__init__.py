"""ONNX models, as exporters write them."""
