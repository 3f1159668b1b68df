"""DiffNB: compare an image with its diffusion neighbours, as the classifier sees them."""

from .sampled import DiffNB

DETECTOR = DiffNB
