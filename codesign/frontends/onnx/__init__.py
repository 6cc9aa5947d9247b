"""ONNX models: float ones as they are, and quantised ones as integer graphs."""
