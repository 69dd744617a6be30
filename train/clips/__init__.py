"""Clips as models see them: their values, IDs and levels, and which audio they came from."""
