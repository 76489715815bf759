"""A network of 3D layers as ONNX: plainly, and in the form that ONNX Runtime runs fastest."""
