"""OpenOOD's benchmark without OpenOOD: lists, classifiers, scores, metrics and tables."""
