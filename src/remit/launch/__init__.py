"""`remit launch`: run another maker's coding agent under a profile."""
