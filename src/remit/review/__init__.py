"""What `remit profile` knows: checks, explanations, comparisons, tests and suggestions."""
