"""RBIRL's published inference, which alone in this package knows a model."""
