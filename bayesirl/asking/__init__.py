"""Ask and retrain: a policy, questions about what it does, a reward from the answers, and again."""
