"""The published layout: trials, evaluation tracks, shards and checksums."""
