"""Points, grids and frames in DICOM patient coordinates (LPS, millimetres)."""
