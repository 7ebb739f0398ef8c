"""Multiple imputation in one stage or two, and pooling."""
