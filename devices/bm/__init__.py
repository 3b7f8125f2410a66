"""Sophgo's BM TPUs: bridges from ONNX, the vendor's compiler, and its runtime in a worker process."""
