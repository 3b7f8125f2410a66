"""The host: segments on onnxruntime, and layout and precision conversions."""
