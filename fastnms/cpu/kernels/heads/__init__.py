"""From a detector's matrix of scores to a list of candidates, in one pass in memory order."""
