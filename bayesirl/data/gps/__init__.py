"""From GPS fixes to trips on a network."""
