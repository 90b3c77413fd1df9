"""Policies: their optimisation, recording, and wrappers that pay a learned reward."""
