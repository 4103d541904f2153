"""The algorithms. Each runs on one group: the boxes of one label in one image."""
