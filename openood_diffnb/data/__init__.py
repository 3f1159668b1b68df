"""Decoding, preprocessing, image sets, folders and lists."""
