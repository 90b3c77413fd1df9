"""The choice of a reward's form from rankings, and its last layer's mode."""
