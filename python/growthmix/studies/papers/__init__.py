"""Published simulation studies, as arguments of `growthmix.study`. See ``docs/replications.md``."""
