"""What the CPU, OpenVINO and onnxruntime's providers share: another runtime computes, and we time it."""
