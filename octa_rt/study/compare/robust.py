"""Errors from how the subjects themselves scatter, which hold whatever their true covariance is.

A mixed model pools one variance over all groups and times. Animals that respond to a treatment by different amounts
scatter more than that in some differences. This is the cluster-robust estimator CR2 of the whitened model, with the
degrees of freedom of Bell and McCaffrey. With no visit missed, it is the paired t-test for a change in one group.
"""

import numpy as np

from octa_rt.core.arrays import Array

_OWN_FIT = 1e-6
"""A residual with less than this share of its variance left is fitted by its subject alone, and tells nothing."""


class Scatter:
    """`x` is the (subject, row, column) design and `rest` the (subject, row, 1) residuals, both padded with zeros.
    `inverse` is each subject's inverse covariance, and `covariance` that of the coefficients, in one unit."""

    def __init__(self, x: Array, rest: Array, inverse: Array, covariance: Array) -> None:
        whiten, self._root = np.linalg.cholesky(inverse).mT, np.linalg.cholesky(covariance)
        self._x = whiten @ x @ self._root
        # A residual is smaller than its error, since the fit is drawn towards it.
        left, axes = np.linalg.eigh(np.eye(x.shape[1]) - self._x @ self._x.mT)
        self._raised = axes / np.sqrt(np.where(left > _OWN_FIT, left, np.inf))[:, None] @ axes.mT @ self._x
        self._scores = (self._raised * (whiten @ rest)).sum(axis=1)

    def of(self, weights: Array) -> tuple[Array, float]:
        """For (contrast, column) `weights` that the model takes as uncorrelated: their covariance in units of the
        model's standard errors, and the mean degrees of freedom of its diagonal."""
        directions = weights @ self._root
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        scores = self._scores @ directions.T
        return scores.T @ scores, float(np.mean([*map(self._df, directions)]))

    def _df(self, direction: Array) -> float:
        own = self._raised @ direction
        fitted = np.einsum("src,sr->sc", self._x, own)
        whole, lost = (own**2).sum(axis=1), (fitted**2).sum(axis=1)
        squares = whole @ (whole - 2 * lost) + np.sum((fitted.T @ fitted) ** 2)
        return float((whole - lost).sum() ** 2 / squares) if squares > _OWN_FIT**2 else 0.0
