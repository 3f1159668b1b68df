"""DiffKNN, our own method: the classifier's opinion, checked against the denoiser's."""

from .detector import DiffKNN

DETECTOR = DiffKNN
