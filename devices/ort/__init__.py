"""An execution provider of onnxruntime, such as CUDA."""
