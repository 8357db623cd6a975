"""Integrity and consistency checks of a dataset.

`dataset_checks` is the entry point. It runs `shard_checks` on each shard, and `copy_checks` on the copies of each
trial. `trial_checks` runs all the other checks on one copy.
"""
