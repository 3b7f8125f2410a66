"""An OpenVINO device: an Intel CPU, GPU or NPU."""
