"""Bringing a store up to date with its recordings, and checking it against them."""
