"""A union of orthonormal transforms for patches that hold white noise of variance 1.

Patches are clustered to the class that fits them, as in K-plane clustering, and each class's
transform has a closed form, as in transform learning: the eigenvectors of its patches' covariance.
Together the classes are a Gaussian mixture, so each also has a Wiener filter.

A patch is given by some of its DCT coefficients, the *cosines*. A class serves its mirror images
along three axes too. Mirroring only changes the signs of the odd cosines, so that costs little, and
every class learns from eight times as many patches.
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
# A class is chosen by so many of its strongest atoms. More take longer, and gain little.
_DECIDING_ATOMS = 23
# So many pairs of a patch and a class are scored at once, to stay in a core's cache.
_SCORES_AT_ONCE = 2**15
# Learning: the patches that each class sees in an iteration, the iterations between doublings of
# the classes, and the share of the earlier iterations' sums that stays.
_BATCH_A_CLASS = 500
_GROWING = 3
_MEMORY = 0.8


def parities(cosines: Array) -> Array:
    """From 0 to 7, for frequencies (cosines, axes): which are odd along time, rows and columns."""
    return np.asarray(cosines[:, [0, -2, -1]] % 2 @ [4, 2, 1])


@dataclass(frozen=True, eq=False)
class Classes:
    """The classes of a union. Patches are rows of coefficients, in units of the noise's deviation.

    Attributes
    ----------
    cosines
        (cosines, axes): the frequency of each coefficient along each axis of a patch, time first.
        They are sorted by their `parities`.
    means
        (classes, cosines).
    transforms
        (classes, atoms, cosines): orthonormal, with the strongest atom first.
    variances
        (classes, atoms): of the signal along each atom. It is 0 where there is only noise.
    shares
        (mirrors, classes): how often each mirror image of each class occurs.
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
        """(classes, atoms): Wiener's."""
        return np.asarray(self.variances / (self.variances + 1))

    def by_signal(self) -> Classes:
        """The same classes, from the one that expects least signal to the one that expects most."""
        order = np.argsort(self.variances.sum(axis=1) + row_energy(self.means), kind="stable")
        arrays = self.means[order], self.transforms[order], self.variances[order]
        return Classes(self.cosines, *arrays, self.shares[:, order])

    def mirrored(self, patches: Array, mirrors: Array) -> Array:
        """Each of the patches (rows) in its mirror image. Doing this twice undoes it."""
        return np.asarray(patches * _SIGNS[:, parities(self.cosines)][mirrors])

    def classify(
        self, patches: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """The likeliest mirror image and class of each patch; with `rng`, a draw by their odds."""
        count = max(_SCORES_AT_ONCE // self.shares.size, 32)
        best = np.empty(len(patches), np.intp)
        for start in range(0, len(patches), count):
            scores = self._log_likelihoods(patches[start : start + count])
            if rng is not None:  # Gumbel's trick
                scores -= np.log(rng.standard_exponential(scores.shape, np.float32) + 1e-30)
            best[start : start + count] = scores.argmax(axis=1)
        return np.divmod(best, len(self))

    def denoised(self, patches: Array) -> tuple[Array, Array]:
        """Each patch through its class's Wiener filter, and the number of that class."""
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
        """(patches, mirrors × classes), up to a constant."""
        readers, offsets, precisions, constants = self._densities
        edges = np.searchsorted(parities(self.cosines), range(MIRRORS + 1))
        # What each parity's cosines add to the codes is the same in all mirrors, but for its sign.
        parts = np.empty((MIRRORS, len(patches), readers.shape[1]), np.float32)
        for part, span in zip(
            parts, itertools.starmap(slice, itertools.pairwise(edges)), strict=True
        ):
            np.matmul(patches[:, span], readers[span], out=part)
        parts[0] -= offsets
        codes = (_SIGNS @ parts.reshape(MIRRORS, -1)).reshape(MIRRORS, len(patches), -1, len(self))
        scores = np.einsum("mpac,mpac->pmc", codes[:, :, 1:], codes[:, :, 1:])
        scores += codes[:, :, 0].swapaxes(0, 1)
        scores += constants - row_energy(patches)[:, None, None] * precisions
        return np.asarray(scores.reshape(len(patches), -1))

    @cached_property
    def _densities(self) -> tuple[Array, Array, Array, Array]:
        """The terms of the classes' log densities, in which the weaker atoms share one variance.

        A patch x has ``|readers x - offsets|² + mean term - precision |x|² + constant``, where the
        mean term is linear and comes first among the readers.
        """
        count = min(_DECIDING_ATOMS, len(self.cosines) - 1)
        strong = 1 + self.variances[:, :count]
        rest = 1 + self.variances[:, count:].mean(axis=1, keepdims=True)
        scales = np.sqrt(np.maximum(1 / rest - 1 / strong, 0) / 2)
        atoms = self.transforms[:, :count] * scales[..., None]
        readers = np.hstack([(self.means / rest)[:, None], atoms])
        offsets = np.matvec(readers, self.means)
        offsets[:, 0] /= 2
        volumes = np.log(strong).sum(axis=1) + (len(self.cosines) - count) * np.log(rest[:, 0])
        return (
            readers.T.reshape(len(self.cosines), -1),
            offsets.T.ravel(),
            0.5 / rest[:, 0],
            np.log(self.shares + 1e-30) - volumes / 2,
        )


class _Sums(NamedTuple):
    """Over the patches of each class: their `counts` by mirror, and their first two moments."""

    counts: Array
    first: Array
    second: Array


def learn_classes(
    patches: Array, cosines: Array, count: int, rng: np.random.Generator
) -> Iterator[Classes]:
    """Yield ever better classes for noisy `patches` (rows of the `cosines`), without end.

    This is stochastic expectation-maximisation, on a new batch of patches each time. A patch is
    drawn to a class by the odds, since the likeliest would let classes divide the noise among them.
    One class grows to `count` by splitting.
    """
    mirrors, labels = rng.integers(MIRRORS, size=len(patches)), np.zeros(len(patches), int)
    turned = patches * _SIGNS[:, parities(cosines)][mirrors]
    sums = _sums_of(turned, mirrors, labels, 1)
    classes = _fitted(cosines, sums, 1)
    for iteration in itertools.count(1):
        yield classes
        new = min(len(classes), count - len(classes)) * (iteration % _GROWING == 1)
        size = min(_BATCH_A_CLASS * (len(classes) + new + 4), len(patches))
        batch = patches[rng.choice(len(patches), size, replace=False)]
        mirrors, labels = _drawn(classes, batch, rng)
        turned = classes.mirrored(batch, mirrors)
        if new:
            labels = _split(classes, turned, labels, new)
        earlier, sums = sums, _sums_of(turned, mirrors, labels, len(classes) + new)
        if not new:
            sums = _Sums(*(now + _MEMORY * then for now, then in zip(sums, earlier, strict=True)))
        classes = _fitted(cosines, sums, max(sums.counts.sum() / len(patches), 1))


def growing_iterations(count: int) -> int:
    """How many iterations `learn_classes` takes to reach `count` classes."""
    return _GROWING * (count - 1).bit_length() + 1


def _drawn(classes: Classes, batch: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    seed = rng.integers(2**63)
    found = map_rows(
        lambda rows: classes.classify(batch[rows], np.random.default_rng([seed, rows.start])),
        len(batch),
    )
    mirrors, labels = map(np.concatenate, zip(*found, strict=True))
    return mirrors, labels


def _members(labels: Array, count: int) -> list[Array]:
    """The rows of each class."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], range(1, count)))


def _split(classes: Classes, patches: Array, labels: Array, new: int) -> Array:
    """Halve the `new` classes that hold most information, across their strongest atoms."""
    information = classes.shares.sum(axis=0) * np.log1p(classes.variances).sum(axis=1)
    numbers = np.arange(len(classes))
    numbers[np.argsort(-information)[:new]] = len(classes) + np.arange(new)
    sides = np.vecdot(patches - classes.means[labels], classes.transforms[labels, 0])
    return np.where(sides > 0, numbers[labels], labels)


def _sums_of(patches: Array, mirrors: Array, labels: Array, count: int) -> _Sums:
    members = [patches[rows].astype(float) for rows in _members(labels, count)]
    return _Sums(
        np.bincount(mirrors * count + labels, minlength=MIRRORS * count).reshape(MIRRORS, count),
        np.stack([rows.sum(axis=0) for rows in members]),
        np.stack([rows.T @ rows for rows in members]),
    )


def _fitted(cosines: Array, sums: _Sums, repeats: float) -> Classes:
    """The closed-form update. The sums hold each patch `repeats` times."""
    sizes = np.maximum(sums.counts.sum(axis=0), 1)[:, None]
    means = sums.first / sizes
    covariances = sums.second / sizes[..., None] - means[:, None] * means[..., None]
    energies, vectors = map(np.stack, zip(*parallel_map(np.linalg.eigh, covariances), strict=True))
    variances = _signal_variances(energies[:, ::-1], len(cosines) * repeats / sizes)
    arrays = means, vectors.mT[:, ::-1], variances, sums.counts / sums.counts.sum()
    return Classes(cosines, *(np.ascontiguousarray(array, np.float32) for array in arrays))


def _signal_variances(energies: Array, ratio: Array) -> Array:
    """The signal's variance along the eigenvectors of a sample covariance, from its eigenvalues.

    `ratio` is the dimension over the number of samples. Up to Marchenko and Pastur's edge there is
    only noise. Above it, an eigenvalue is too high, and its vector is partly noise.
    """
    beyond = np.maximum(energies, (1 + np.sqrt(ratio)) ** 2) - 1 - ratio
    spike = (beyond + np.sqrt(np.maximum(beyond**2 - 4 * ratio, 0))) / 2
    variances = (spike**2 - ratio) / (spike + ratio)
    return np.where(energies > (1 + np.sqrt(ratio)) ** 2, variances, 0)
