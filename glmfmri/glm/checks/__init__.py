"""Checks of timing, design and residuals. They only report."""
