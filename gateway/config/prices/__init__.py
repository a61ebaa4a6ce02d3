"""Each target's prices, from the policy and the catalogue."""
