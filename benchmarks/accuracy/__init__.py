"""How well the detectors work, and the data and models that it takes to find out."""
