"""Reading trials and training samples."""
