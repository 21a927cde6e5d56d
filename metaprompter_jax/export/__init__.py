"""The ONNX graphs, int8, the check and the folder of an export."""
