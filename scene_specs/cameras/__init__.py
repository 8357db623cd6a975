"""Cameras: projection, poses, rigs, motion and calibration."""
