"""Serially correlated noise: its estimation, and generalised least squares under it.

The default model's covariances are diagonal in the cosine (DCT-II) basis: V = Cᵀ·diag(s)·C for a
spectrum s. That is a stationary process, reflected at the ends of the run. For unevenly spaced
volumes, other `modes` take the place of the cosines.
"""
