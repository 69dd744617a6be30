"""Named features. ``recipes`` says what they are and imports no torch; the other modules compute them."""
