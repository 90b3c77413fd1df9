"""What to do under a posterior: routes, policies under risk, and what to ask next."""
