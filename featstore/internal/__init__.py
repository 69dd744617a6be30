"""Plumbing that featstore and train share. None of it is public."""
