"""From the files that people bring to plain ONNX nodes and weights."""
