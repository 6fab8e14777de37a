"""From what the user asked of `convert` to the plan that a model is built from."""
