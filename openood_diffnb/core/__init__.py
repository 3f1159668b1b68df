"""Errors, options, safe files, hashes, the cache, devices and processes."""
