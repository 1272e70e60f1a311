"""Measures how well omline aligns labelled heads."""
