"""The run folder, and what it keeps: a trained detector, and its figures on test clips."""
