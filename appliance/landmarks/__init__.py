"""Volume -> Landmarks: finds the head, cuts the detector's planes and fuses its boxes."""
