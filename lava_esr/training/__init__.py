"""Training: recipes, samples and the loop, with one module in `designs` for each design."""
