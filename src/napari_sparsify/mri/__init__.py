"""Scans and their files, sampling, coils, encoding operators and reconstruction.

The shapes in this folder's docstrings use these words:

    batch      The axes that are not encoded, such as slices, echoes and repetitions.
    encoded    The axes of one coil's k-space: ([z,] y, x), or (shots, samples) off the grid.
    grid       The shape ([z,] y, x) on which a scan is solved, before interpolation and cropping.
    shape      The same for one `Problem`. It is thinner than the grid for a slab.
    frame      One 2D or 3D image of a problem: an echo, an inversion or a point in time.
    sets       The sets of coil sensitivity maps: one, or two where the body folds over.
    samples    The acquired values alone, in one flat axis.
    shot       One readout off the grid: a spoke or a spiral's arm.
"""
