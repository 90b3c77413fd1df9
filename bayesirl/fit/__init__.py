"""The public `fit` functions, which join readers, models, inference and results."""
