"""DICOM networking: sending to a PACS and receiving from a console."""
