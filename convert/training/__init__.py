"""Labelled heads -> a trained detector. Needs the `train` extra."""
