"""Detectors that are fitted on a folder, calibrated, saved and used on new images."""
