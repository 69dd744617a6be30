"""From stores to run folders: fitting, evaluating and comparing models."""
