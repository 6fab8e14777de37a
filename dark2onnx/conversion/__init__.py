"""Building a model, and choosing its precision and tuning by running it."""
