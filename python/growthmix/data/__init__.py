"""Data files, reshaping, checks, and the step from a Spec and a frame to a Design."""
