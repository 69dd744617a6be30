"""From audio to feature values, on a device."""
