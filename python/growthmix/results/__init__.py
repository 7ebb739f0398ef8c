"""The results of estimation, and their accessors."""
