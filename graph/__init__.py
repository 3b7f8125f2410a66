"""The model as a DAG: its records, ONNX import and export, and rewrites."""
