"""Matching one image's axes to another's, where their files order or direct them differently."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .axes import SPACE, Axes
from .errors import InputError
from .image import Image
from .types import Array
from .units import convert

# How far apart the corresponding corners of the two images may lie, in voxels.
_MAX_CORNER_OFFSET = 0.5


def reoriented(image: Image, target: Axes, what: str) -> Image:
    """Transpose and flip an image's spatial axes, so that they match the `target` axes.

    `what` names the image in messages, as in "mask" or "phase". Two scans that both have a position
    in a body are matched by that, and must cover the same voxels. Other images are matched by the
    names of their axes, and one without names is left as it is. If anything is changed, the result
    has unnamed axes, and a note that says so in place of its earlier notes.
    """
    spatial, target_spatial = image.axes.having(*SPACE), target.having(*SPACE)
    order, flipped = spatial, list[int]()
    target_roles = {target[place].role for place in target_spatial}
    if len(spatial) == len(target_spatial) and image.axes.frame and target.frame:
        order, flipped = _order_by_position(image.axes, target, what)
    elif {image.axes[place].role for place in spatial} <= target_roles:
        order = _order_by_name(image.axes, target, what)
    if order == spatial and not flipped:
        return image
    places = [dict(zip(spatial, order, strict=True)).get(at, at) for at in range(len(image.axes))]
    data = image.data[*(slice(None, None, -1 if at in flipped else 1) for at in range(len(places)))]
    note = f"The axes of the {what} were reordered or flipped to match the image."
    return replace(
        image,
        data=data.transpose(places),
        axes=Axes.unnamed([data.shape[at] for at in places]),
        notes=(note,),
    )


def _order_by_name(axes: Axes, target: Axes, what: str) -> list[int]:
    """Return the numbers of the spatial `axes`, in the order that the target has their roles.

    The target must have all those roles. If the axes are named in the usual order z, y, x, and the
    array fits the target only as it is, they keep their order. If it fits both ways, it is refused.
    """
    spatial = axes.having(*SPACE)
    roles = [target[place].role for place in target.having(*SPACE)]
    order = sorted(spatial, key=lambda place: roles.index(axes[place].role))
    sizes = [target[axes[place].role].size for place in order]
    # A TIFF calls its last axes y and x, whatever array was written to it. So names in the usual
    # order are not trusted if the array fits the target as it is.
    is_usual = spatial == sorted(spatial, key=lambda place: SPACE.index(axes[place].role))
    if order == spatial or not is_usual or [axes[place].size for place in spatial] != sizes:
        return order
    if [axes[place].size for place in order] == sizes:
        raise InputError(
            f"The image has its axes in the order {', '.join(roles)}, and the {what} would fit it "
            "both transposed and not. Pass a plain array in the image's order."
        )
    return spatial


def _affine(axes: Axes) -> Array:
    """Return the affine map from an index along the spatial axes to the world's (z, y, x) in mm.

    Its shape is (3, spatial axes + 1): a column for each axis's step, and then the origin.
    """
    roles = [axis.role for axis in axes.every]
    world = [roles.index(role) for role in SPACE]
    columns = [
        axes.direction_matrix[world, place] * convert(axis.step or 1.0, axis.unit or "mm", "mm")
        for place, axis in enumerate(axes)
        if axis.role in SPACE
    ]
    origin = [convert(axes[role].origin, axes[role].unit or "mm", "mm") for role in SPACE]
    return np.column_stack([*columns, origin])


def _order_by_position(axes: Axes, target: Axes, what: str) -> tuple[list[int], list[int]]:
    """Return the numbers of the spatial `axes` in the target's order, and of those to be flipped.

    An image whose corners do not then meet the target's is refused.
    """
    spatial = np.array(axes.having(*SPACE))
    affine, wanted = _affine(axes), _affine(target)
    to_target = np.linalg.pinv(wanted[:, :-1]) @ affine[:, :-1]
    order = np.abs(to_target).argmax(axis=1)
    backwards = to_target[np.arange(len(order)), order] < 0
    last = np.take(axes.shape, spatial[order]) - 1
    corners = np.indices([2] * len(spatial)).reshape(len(spatial), -1).T
    here = np.where(backwards, 1 - corners, corners) * last @ affine[:, order].T + affine[:, -1]
    there = corners * (np.take(target.shape, target.having(*SPACE)) - 1) @ wanted[:, :-1].T
    offsets = here - there - wanted[:, -1]
    in_voxels = offsets @ np.linalg.pinv(wanted[:, :-1]).T
    # Two lone slices may also be offset at right angles to their plane.
    out_of_plane = np.linalg.norm(offsets - in_voxels @ wanted[:, :-1].T, axis=1).max()
    voxel = np.linalg.norm(wanted[:, :-1], axis=0)
    apart = np.linalg.norm(offsets, axis=1).max()
    if max(np.abs(in_voxels).max(), out_of_plane / voxel.max()) > _MAX_CORNER_OFFSET:
        raise InputError(
            f"The {what} and the image are on different grids, whose corners are up to {apart:.3g} "
            f"mm apart. Resample the {what}, or pass a plain array if only its header is wrong."
        )
    return spatial[order].tolist(), spatial[order][backwards].tolist()
