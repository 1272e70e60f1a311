"""Derived DICOM: CT series and secondary captures."""
