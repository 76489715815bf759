"""Offline tools that make model sets: the only place that imports onnx or torch."""
