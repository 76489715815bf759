"""Model sets, devices and tiling: the only place that imports ONNX Runtime."""
