"""DiffKNN, our own method: the classifier's opinion, checked against a second one."""

from .detector import DiffKNN

DETECTOR = DiffKNN
