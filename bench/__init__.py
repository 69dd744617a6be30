"""Speed, memory and accuracy, each measured beside the peers in one run: ``python -m bench --help``."""
