"""The ways of finding the boxes that overlap a box, without measuring every pair."""
