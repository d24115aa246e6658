"""A union of orthonormal transforms for patches that hold white noise of variance 1.

Patches are clustered to the class that fits them, as in K-plane clustering, and each class's
transform has a closed form, as in transform learning. Together the classes are a Gaussian mixture,
so each also has a Wiener filter. The equations below are this module's own, and in neither paper.

Class k has a mean mu_k, an orthonormal transform W_k, and a signal variance v_ki along each atom i,
a row of W_k. With probability pi_mk, a patch y is of class k in mirror image m:

    (1)  y = S_m (mu_k + W_k^T a) + noise,   a_i ~ N(0, v_ki),   noise ~ N(0, I)

Denoising takes the codes c = W_k (S_m y - mu_k), picks the likeliest m and k, and shrinks:

    (2)  max  log pi_mk - 1/2 sum_i [c_i^2 / (1 + v_ki) + log(1 + v_ki)]
    (3)  x = S_m (mu_k + W_k^T diag(v_k / (1 + v_k)) c)

Learning alternates between drawing m and k with the odds of (2), and an update of each class from
its patches S_m y. Their eigenvalues e are corrected for the ratio r of dimensions to patches:

    (4)  mu_k = mean(S_m y),   W_k^T diag(e_k) W_k = cov(S_m y)
    (5)  v = (s^2 - r) / (s + r),   e = (1 + s) (1 + r / s),   or v = 0 if e <= (1 + sqrt(r))^2

The second part of (5) defines s, the signal's variance along the true eigenvector.

A patch is given by some of its DCT coefficients, the *cosines*. S_m mirrors it along any of three
axes: time, rows and columns. That only changes the signs of the odd cosines, so it costs little,
and every class learns from eight times as many patches.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..core.algebra import row_energy
from ..core.runtime import map_rows, parallel_map
from ..core.types import Array

MIRRORS = 8
# The sign that each mirror image (row) gives to the cosines of each parity (column).
_SIGNS = linalg.hadamard(MIRRORS).astype(np.float32)
# Equation 2 is exact for so many of a class's strongest atoms, and the others share their mean
# variance. More take longer, and gain little.
_DECIDING_ATOMS = 23
# So many pairs of a patch and a class are scored at once, to stay in a core's cache.
_SCORES_AT_ONCE = 2**15
# The patches that an iteration of learning draws for each class.
_BATCH_PER_CLASS = 500
# The iterations between doublings of the number of classes.
_SPLIT_INTERVAL = 3
# The share of the earlier iterations' sums that is carried into the next.
_FORGETTING_FACTOR = 0.8


def parities(cosines: Array) -> Array:
    """Return each cosine's parity, from 0 to 7, for the frequencies `cosines` (cosines, axes).

    The bits 4, 2 and 1 are set if it is odd along time, rows and columns.
    """
    return np.asarray(cosines[:, [0, -2, -1]] % 2 @ [4, 2, 1])


@dataclass(frozen=True, eq=False)
class Classes:
    """The classes of a union of transforms.

    They model patches that are rows of DCT coefficients (*cosines*), in units of the noise's
    standard deviation.

    Attributes
    ----------
    cosines
        (cosines, axes): the frequency of each coefficient along each axis of a patch, time first.
        They are sorted by their `parities`.
    means
        (classes, cosines): each class's mean patch.
    transforms
        (classes, atoms, cosines): each class's orthonormal transform, strongest atom first.
    variances
        (classes, atoms): the signal's variance along each atom. It is 0 where there is only noise.
    shares
        (mirrors, classes): how often each mirror image of each class occurs. They add up to 1.
    """

    cosines: Array
    means: Array
    transforms: Array
    variances: Array
    shares: Array

    def __len__(self) -> int:
        return len(self.means)

    @property
    def gains(self) -> Array:
        """The Wiener gain of each atom, (classes, atoms)."""
        return np.asarray(self.variances / (self.variances + 1))

    def by_signal(self) -> Classes:
        """Return the same classes, sorted from the least expected signal to the most."""
        order = np.argsort(self.variances.sum(axis=1) + row_energy(self.means), kind="stable")
        arrays = self.means[order], self.transforms[order], self.variances[order]
        return Classes(self.cosines, *arrays, self.shares[:, order])

    def mirrored(self, patches: Array, mirrors: Array) -> Array:
        """Return `patches` (patches, cosines), each in its mirror image from `mirrors` (patches,).

        Doing this twice undoes it.
        """
        return np.asarray(patches * _SIGNS[:, parities(self.cosines)][mirrors])

    def classify(
        self, patches: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """Return the likeliest mirror image and class of each of `patches`, by equation 2.

        `patches` are (patches, cosines), and both results (patches,). With `rng`, they are drawn at
        random by their odds instead.
        """
        count = max(_SCORES_AT_ONCE // self.shares.size, 32)
        best = np.empty(len(patches), np.intp)
        for start in range(0, len(patches), count):
            scores = self._log_likelihoods(patches[start : start + count])
            if rng is not None:  # Gumbel's trick
                scores -= np.log(rng.standard_exponential(scores.shape, np.float32) + 1e-30)
            best[start : start + count] = scores.argmax(axis=1)
        return np.divmod(best, len(self))

    def denoised(self, patches: Array) -> tuple[Array, Array]:
        """Return `patches` (patches, cosines) denoised by equation 3, and the class of each."""
        mirrors, labels = self.classify(patches)
        patches = self.mirrored(patches, mirrors)
        for mean, transform, gains, rows in zip(
            self.means, self.transforms, self.gains, _members(labels, len(self)), strict=True
        ):
            rank = np.count_nonzero(gains)
            codes = (patches[rows] - mean) @ transform[:rank].T
            patches[rows] = (codes * gains[:rank]) @ transform[:rank] + mean
        return self.mirrored(patches, mirrors), labels

    def _log_likelihoods(self, patches: Array) -> Array:
        """Return equation 2's scores (patches, mirrors × classes), up to a constant."""
        projections, offsets, precisions, constants = self._densities
        edges = np.searchsorted(parities(self.cosines), range(MIRRORS + 1))
        # What each parity's cosines add to the codes is the same in all mirrors, but for its sign.
        parts = np.empty((MIRRORS, len(patches), projections.shape[1]), np.float32)
        for part, span in zip(
            parts, itertools.starmap(slice, itertools.pairwise(edges)), strict=True
        ):
            np.matmul(patches[:, span], projections[span], out=part)
        parts[0] -= offsets
        codes = (_SIGNS @ parts.reshape(MIRRORS, -1)).reshape(MIRRORS, len(patches), -1, len(self))
        scores = np.einsum("mpac,mpac->pmc", codes[:, :, 1:], codes[:, :, 1:])
        scores += codes[:, :, 0].swapaxes(0, 1)
        scores += constants - row_energy(patches)[:, None, None] * precisions
        return np.asarray(scores.reshape(len(patches), -1))

    @cached_property
    def _densities(self) -> tuple[Array, Array, Array, Array]:
        """The `projections`, `offsets`, `precisions` and `constants` that make up equation 2.

        With ``z = projections x - offsets``, a mirrored patch x scores
        ``z[0] + |z[1:]|² - precision |x|² + constant``. The first projection is on the class's
        mean, and the others are on its `_DECIDING_ATOMS`.

        `projections` are (cosines, projections × classes), `offsets` (projections × classes,),
        `precisions` (classes,) and `constants` (mirrors, classes).
        """
        count = min(_DECIDING_ATOMS, len(self.cosines) - 1)
        strong = 1 + self.variances[:, :count]
        rest = 1 + self.variances[:, count:].mean(axis=1, keepdims=True)
        scales = np.sqrt(np.maximum(1 / rest - 1 / strong, 0) / 2)
        atoms = self.transforms[:, :count] * scales[..., None]
        projections = np.hstack([(self.means / rest)[:, None], atoms])
        offsets = np.matvec(projections, self.means)
        offsets[:, 0] /= 2
        volumes = np.log(strong).sum(axis=1) + (len(self.cosines) - count) * np.log(rest[:, 0])
        return (
            projections.T.reshape(len(self.cosines), -1),
            offsets.T.ravel(),
            0.5 / rest[:, 0],
            np.log(self.shares + 1e-30) - volumes / 2,
        )


class _Sums(NamedTuple):
    """Sums over each class's mirrored patches.

    `counts` are (mirrors, classes). `first` (classes, cosines) sums the patches, and `second`
    (classes, cosines, cosines) their outer products.
    """

    counts: Array
    first: Array
    second: Array


def learn_classes(
    patches: Array, cosines: Array, count: int, rng: np.random.Generator
) -> Iterator[Classes]:
    """Yield ever better classes for noisy `patches` (patches, cosines), without end.

    `cosines` are as in `Classes`. This is stochastic expectation-maximisation, on a new batch of
    patches each time. A patch's class is drawn by the odds, since taking the likeliest would let
    classes divide the noise among them. One class grows to `count` by splitting.
    """
    mirrors = rng.integers(MIRRORS, size=len(patches))
    labels = np.zeros(len(patches), int)
    mirrored = patches * _SIGNS[:, parities(cosines)][mirrors]
    sums = _sums_of(mirrored, mirrors, labels, 1)
    classes = _fitted(cosines, sums, 1)
    for iteration in itertools.count(1):
        yield classes
        is_splitting = iteration % _SPLIT_INTERVAL == 1
        new = min(len(classes), count - len(classes)) if is_splitting else 0
        size = min(_BATCH_PER_CLASS * (len(classes) + new + 4), len(patches))
        batch = patches[rng.choice(len(patches), size, replace=False)]
        mirrors, labels = _drawn(classes, batch, rng)
        mirrored = classes.mirrored(batch, mirrors)
        if new:
            labels = _split(classes, mirrored, labels, new)
        earlier = sums
        sums = _sums_of(mirrored, mirrors, labels, len(classes) + new)
        if not new:
            sums = _Sums(
                *(now + _FORGETTING_FACTOR * then for now, then in zip(sums, earlier, strict=True))
            )
        classes = _fitted(cosines, sums, max(sums.counts.sum() / len(patches), 1))


def growing_iterations(count: int) -> int:
    """Return the yields after which `learn_classes` has `count` classes, refitted twice.

    For one class it is 1, since the first yield is fitted to all the patches.
    """
    return _SPLIT_INTERVAL * (count - 1).bit_length() + 1


def _drawn(classes: Classes, batch: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw each patch's mirror image and class, alike for any number of workers."""
    seed = rng.integers(2**63)
    draws = map_rows(
        lambda rows: classes.classify(batch[rows], np.random.default_rng([seed, rows.start])),
        len(batch),
    )
    mirrors, labels = map(np.concatenate, zip(*draws, strict=True))
    return mirrors, labels


def _members(labels: Array, count: int) -> list[Array]:
    """Return, for each of `count` classes, the indices of its patches."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], range(1, count)))


def _split(classes: Classes, patches: Array, labels: Array, new: int) -> Array:
    """Return `labels` (patches,) with the `new` classes that hold most information split in two.

    `new` is a count, and `patches` are already mirrored. Each class is cut at its mean, across its
    strongest atom. One half keeps its label, and the other gets a label after the last class.
    """
    information = classes.shares.sum(axis=0) * np.log1p(classes.variances).sum(axis=1)
    numbers = np.arange(len(classes))
    numbers[np.argsort(-information)[:new]] = len(classes) + np.arange(new)
    sides = np.vecdot(patches - classes.means[labels], classes.transforms[labels, 0])
    return np.where(sides > 0, numbers[labels], labels)


def _sums_of(patches: Array, mirrors: Array, labels: Array, count: int) -> _Sums:
    """Sum `patches` into `count` classes by their `labels`. They are already in their `mirrors`."""
    members = [patches[rows].astype(float) for rows in _members(labels, count)]
    return _Sums(
        np.bincount(mirrors * count + labels, minlength=MIRRORS * count).reshape(MIRRORS, count),
        np.stack([rows.sum(axis=0) for rows in members]),
        np.stack([rows.T @ rows for rows in members]),
    )


def _fitted(cosines: Array, sums: _Sums, repeats: float) -> Classes:
    """Return the classes of equations 4 and 5. The `sums` hold each patch `repeats` times."""
    sizes = np.maximum(sums.counts.sum(axis=0), 1)[:, None]
    means = sums.first / sizes
    covariances = sums.second / sizes[..., None] - means[:, None] * means[..., None]
    eigenvalues, vectors = map(
        np.stack, zip(*parallel_map(np.linalg.eigh, covariances), strict=True)
    )
    variances = _signal_variances(eigenvalues[:, ::-1], len(cosines) * repeats / sizes)
    arrays = means, vectors.mT[:, ::-1], variances, sums.counts / sums.counts.sum()
    return Classes(cosines, *(np.ascontiguousarray(array, np.float32) for array in arrays))


def _signal_variances(eigenvalues: Array, ratio: Array) -> Array:
    """Return the signal's variance along the eigenvectors of a sample covariance, by equation 5.

    `ratio` is the dimension over the number of samples. Up to Marchenko and Pastur's edge there is
    only noise. Above it, an eigenvalue is too high, and its vector is partly noise.
    """
    excess = np.maximum(eigenvalues, (1 + np.sqrt(ratio)) ** 2) - 1 - ratio
    spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * ratio, 0))) / 2
    variances = (spike**2 - ratio) / (spike + ratio)
    return np.where(eigenvalues > (1 + np.sqrt(ratio)) ** 2, variances, 0)
