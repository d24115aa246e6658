"""Raw MRI files, written with each format's own library where there is one."""

import ctypes
import struct

import h5py
import ismrmrd
import numpy as np
from twixtools import mdh_def


def ismrmrd_header(encoded, image, centre, maximum, trajectory="cartesian", extra=""):
    """Sizes are (x, y, z), with voxels of 2 mm."""

    def space(name, sizes):
        matrix = "".join(f"<{a}>{n}</{a}>" for a, n in zip("xyz", sizes, strict=True))
        field = "".join(f"<{a}>{2 * n}</{a}>" for a, n in zip("xyz", sizes, strict=True))
        inner = f"<matrixSize>{matrix}</matrixSize><fieldOfView_mm>{field}</fieldOfView_mm>"
        return f"<{name}>{inner}</{name}>"

    limits = f"<minimum>0</minimum><maximum>{maximum}</maximum><center>{centre}</center>"
    return (
        '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>'
        f"{space('encodedSpace', encoded)}{space('reconSpace', image)}"
        f"<encodingLimits><kspace_encoding_step_1>{limits}</kspace_encoding_step_1></encodingLimits>"
        f"<trajectory>{trajectory}</trajectory>{extra}</encoding></ismrmrdHeader>"
    )


def acquisition(values, *, flag=None, trajectory=None, counters=(), **fields):
    record = ismrmrd.Acquisition.from_array(
        np.ascontiguousarray(values, "c8"), trajectory, **fields
    )
    for name, value in dict(counters).items():
        setattr(record.idx, name, value)
    if flag:
        record.set_flag(flag)
    return record


def write_ismrmrd(path, header, acquisitions, group="dataset"):
    with ismrmrd.Dataset(path, group) as dataset:
        dataset.write_xml_header(header)
        for record in acquisitions:
            dataset.append_acquisition(record)
    return path


def write_fastmri(path, kspace, header, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in {
            "kspace": kspace.astype("c8"),
            "ismrmrd_header": header,
            **datasets,
        }.items():
            file[name] = values
    return path


def write_cfl(path, array):
    path.with_suffix(".hdr").write_text(f"# Dimensions\r\n{' '.join(map(str, array.shape))} \r\n")
    array.astype("<c8").ravel(order="F").tofile(path)
    return path


def write_twix(path, kspace, heights, *, sequence="gre", flags=()):
    """From (slices, coils, lines, samples)."""
    blocks = [
        (own[:, line], flags, {"Lin": line, "Sli": number, "Tra": heights[number]})
        for line in range(kspace.shape[2])
        for number, own in enumerate(kspace)
    ]
    return write_twix_blocks(path, blocks, *kspace.shape[2:], sequence)


def write_twix_blocks(path, blocks, lines, samples, sequence="gre", protocol=()):
    """A VB file whose readout is oversampled twice. A block is (values, flags, header's fields)."""
    protocol = {
        "tSequenceFileName": f'"{sequence}"',
        "sKSpace.lBaseResolution": samples // 2,
        "sKSpace.lPhaseEncodingLines": lines,
        "sSliceArray.asSlice[0].dThickness": 3.0,
        "sSliceArray.asSlice[0].dPhaseFOV": 2.0 * lines,
        "sSliceArray.asSlice[0].dReadoutFOV": 1.0 * samples,
        **dict(protocol),
    }
    text = "".join(f"{name} = {value}\n" for name, value in protocol.items())
    buffers = {
        "Config": " " * 10_000,
        "Meas": '<XProtocol> { <ParamDouble."flReadoutOSFactor"> { 2.0 } }',
        "MeasYaps": f"### ASCCONV BEGIN ###\n{text}### ASCCONV END ###\n",
    }
    body = b"".join(
        n.encode() + struct.pack("<xI", len(t)) + t.encode() for n, t in buffers.items()
    )
    parts = [struct.pack("<II", len(body) + 8, len(buffers)), body]
    for values, flags, fields in [*blocks, (np.zeros((1, samples)), ["ACQEND"], {})]:
        header = mdh_def.VB17_header(SamplesInScan=values.shape[1], UsedChannels=len(values))
        header.CenterCol, header.CenterLin = samples // 2, lines // 2
        holders = (
            header.Counter,
            header.CutOff,
            header.SliceData,
            header.SliceData.SlicePos,
            header,
        )
        for name, value in fields.items():
            setattr(next(holder for holder in holders if hasattr(holder, name)), name, value)
        header.FlagsAndDMALength = len(values) * (ctypes.sizeof(header) + 8 * values.shape[1])
        for name in flags:
            mdh_def.add_flag(header, name)
        parts.extend(bytes(header) + coil.astype("<c8").tobytes() for coil in values)
    path.write_bytes(b"".join(parts))
    return path
