"""A stand-in for the models that coding agents call."""
