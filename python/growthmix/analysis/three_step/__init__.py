"""Three-step analyses: regressions on the latent classes, corrected for classification error."""
