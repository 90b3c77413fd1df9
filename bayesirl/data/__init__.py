"""Networks, MDPs, trips, episodes and rankings: the containers and their readers."""
