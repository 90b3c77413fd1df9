"""The `fit` functions, which join readers, models, inference and runs; and comparison."""
