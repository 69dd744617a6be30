"""``pcen-cnn``: an ensemble that learns machine and condition from labelled faults."""

LABELS = ("normal", "anomaly")  # each machine has a class for each, in this order
