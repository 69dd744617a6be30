"""Watching a plant: the recordings that arrive in a folder, their history, notifications and the dashboard."""
