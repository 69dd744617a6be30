"""From files to samples: finding, decoding, choosing a channel and resampling."""
