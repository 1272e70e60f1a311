"""Trained YOLOv8 -> ONNX -> FP16 TensorRT engine; also training and evaluation."""
