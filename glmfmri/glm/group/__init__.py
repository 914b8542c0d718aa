"""Models of subjects' maps: OLS, unequal variances and mixed effects."""
