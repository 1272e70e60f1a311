"""Planes in, boxes out: one interface, a TensorRT engine and a CPU engine."""
