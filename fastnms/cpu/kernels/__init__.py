"""The algorithms, in the language of `lang/`. They take spans and give spans."""
