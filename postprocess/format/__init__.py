"""The files of one trial, and how values are encoded in them."""
