"""Noticing what lands in the inbox. Scans are the truth; file events only speed them up."""
