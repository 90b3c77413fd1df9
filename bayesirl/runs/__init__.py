"""A fitted run: its tree, scores, checks, saving and loading."""
