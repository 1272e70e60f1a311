"""Landmarks -> HeadFrame, checked against anatomy."""
