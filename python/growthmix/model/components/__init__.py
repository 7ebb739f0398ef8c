"""The components of a model: one for each outcome family or sub-model, and one likelihood term for each."""
