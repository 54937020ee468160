"""What runs did and cost, held against a policy."""
