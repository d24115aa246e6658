"""Small DICOM, CZI, LIF and OME files, as other programs write them."""

import struct

import numpy as np
import pydicom
import pytest
import tifffile
import zarr
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid


def counts(*shape, dtype="u2", seed=0):
    return np.random.default_rng(seed).poisson(60, shape).astype(dtype)


def write_dicom(folder, volume, series=1, prefix="IM", **fields):
    """Sagittal slices 3 mm apart with pixels of 0.5 × 0.75 mm, named against their order."""
    folder.mkdir(exist_ok=True)
    for number, plane in enumerate(volume):
        frame = pydicom.Dataset()
        frame.SOPClassUID = MRImageStorage
        frame.set_pixel_data(plane, "MONOCHROME2", 16)
        frame.SeriesInstanceUID = generate_uid(entropy_srcs=[str(series)])
        frame.SeriesNumber, frame.PixelSpacing = series, [0.5, 0.75]
        frame.ImageOrientationPatient = [0, 1, 0, 0, 0, -1]
        frame.ImagePositionPatient = [10 - 3 * number, 20, 30]
        frame.update(fields)
        frame.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        frame.save_as(folder / f"{prefix}{series}_{99 - number}", enforce_file_format=True)


def write_czi(path, scenes):
    """Each scene is (t, c, z, y, x), with steps of 2, 0.5 and 0.5 µm."""
    czi = pytest.importorskip("pylibCZIrw.czi")  # the extra leaves it out on Python 3.14

    with czi.create_czi(str(path)) as file:
        for number, scene in enumerate(scenes):
            for t, c, z in np.ndindex(scene.shape[:3]):
                plane = {"T": t, "C": c, "Z": z}
                file.write(scene[t, c, z], (500 * number, 0), plane, scene=number)
        sizes = {"scale_z": 2e-6, "scale_y": 5e-7, "scale_x": 5e-7}
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, **sizes)


def lif_image(name, values, channels, unit="m"):
    """(y, x) or (c, y, x) bytes, or (y, x, 3) for colour tags. `channels` are (tag, LUT, byte)."""
    colour = channels[0][0] != 0
    rows, columns = values.shape[:2] if colour else values.shape[-2:]
    stride, step = 3 if colour else 1, 2e-7 if unit else 1
    described = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="8" Min="0" Max="255" '
        f'NameOfMeasuredQuantity="" Unit="" LUTName="{lut}" IsLUTInverted="0" BytesInc="{byte}" '
        'BitInc="0"/>'
        for tag, lut, byte in channels
    )
    dimensions = "".join(
        f'<DimensionDescription DimID="{number}" NumberOfElements="{size}" Origin="0" '
        f'Length="{step * (size - 1)}" Unit="{unit}" BytesInc="{byte}" BitInc="0"/>'
        for number, size, byte in ((1, columns, stride), (2, rows, stride * columns))
    )
    layout = f"<Channels>{described}</Channels><Dimensions>{dimensions}</Dimensions>"
    return name, f"<Image><ImageDescription>{layout}</ImageDescription></Image>", values.tobytes()


def write_lif(path, elements):
    """Each element is its name, the XML of its data, and its bytes."""
    children, blocks = "", b""
    for number, (name, data, stored) in enumerate(elements):
        key = f"MemBlock_{number}"
        memory = f'<Memory Size="{len(stored)}" MemoryBlockID="{key}"/>'
        children += f'<Element Name="{name}"><Data>{data}</Data>{memory}</Element>'
        blocks += struct.pack("<IIBQBI", 0x70, 14 + 2 * len(key), 0x2A, len(stored), 0x2A, len(key))
        blocks += key.encode("utf-16-le") + stored
    project = f'<Element Name="project"><Children>{children}</Children></Element>'
    xml = f'<LMSDataContainerHeader Version="2">{project}</LMSDataContainerHeader>'
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml))
    path.write_bytes(header + xml.encode("utf-16-le") + blocks)


def write_ome_set(folder, images, companion=False):
    """One file for each frame of each image. Returns their names."""
    names = [[f"p{p}_t{t}.ome.tif" for t in range(len(image))] for p, image in enumerate(images)]
    urn = "urn:uuid:00000000-0000-0000-0000-0000000000{}{}".format

    def document(own, body):
        space = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        return f'<?xml version="1.0"?><OME xmlns="{space}" UUID="{own}">{body}</OME>'

    body = "".join(
        f'<Image ID="Image:{p}"><Pixels ID="Pixels:{p}" DimensionOrder="XYZCT" Type="uint16" '
        f'SizeX="{image.shape[2]}" SizeY="{image.shape[1]}" SizeZ="1" SizeC="1" '
        f'SizeT="{len(image)}" PhysicalSizeX="0.2" PhysicalSizeY="0.2">'
        f'<Channel ID="Channel:{p}:0" SamplesPerPixel="1"/>'
        + "".join(
            f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1">'
            f'<UUID FileName="{name}">{urn(p, t)}</UUID></TiffData>'
            for t, name in enumerate(names[p])
        )
        + "</Pixels></Image>"
        for p, image in enumerate(images)
    )
    if companion:
        (folder / "set.companion.ome").write_text(document(urn(9, 9), body))
        body = f'<BinaryOnly MetadataFile="set.companion.ome" UUID="{urn(9, 9)}"/>'
    for p, image in enumerate(images):
        for t, frame in enumerate(image):
            text = document(urn(p, t), body)
            tifffile.imwrite(folder / names[p][t], frame, metadata=None, description=text)
    return names


def write_ome_zarr(path, volume, version):
    """(t, c, z, y, x) with steps of 5 min, 2, 0.2 and 0.2 µm, at y = 100 and x = 50."""
    group = zarr.open_group(path, mode="w", zarr_format={"0.4": 2, "0.5": 3}[version])
    axes = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    datasets = []
    for level, step in enumerate((1, 2)):
        group.create_array(str(level), data=volume[..., ::step, ::step])
        changes = [
            {"type": "scale", "scale": [5, 1, 2, 0.2 * step, 0.2 * step]},
            {"type": "translation", "translation": [0, 0, 0, 100, 50]},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": changes})
    channels = [{"label": "DAPI", "color": "0000FF"}, {"label": "GFP", "color": "00FF00"}]
    scales = {"version": version, "axes": axes, "datasets": datasets}
    metadata = {"multiscales": [scales], "omero": {"channels": channels}}
    group.attrs.update(metadata if version == "0.4" else {"ome": metadata})
    return group


def write_mr(folder, number, pixels, z, private=None, **fields):
    """One axial slice of the folder's series, with the fields that scanners always write."""
    folder.mkdir(exist_ok=True)
    frame = pydicom.Dataset()
    frame.SOPClassUID, frame.Modality, frame.InstanceNumber = MRImageStorage, "MR", number + 1
    frame.set_pixel_data(pixels, "MONOCHROME2", 16)
    frame.SeriesInstanceUID, frame.SeriesNumber = generate_uid(entropy_srcs=[folder.name]), 1
    frame.StudyInstanceUID = generate_uid(entropy_srcs=["study"])
    frame.StudyDate, frame.StudyTime, frame.PatientPosition = "20240101", "100000", "HFS"
    frame.ImageType, frame.SliceThickness = ["ORIGINAL", "PRIMARY", "M"], 3
    frame.ImageOrientationPatient, frame.PixelSpacing = [1, 0, 0, 0, 1, 0], [2, 2]
    frame.ImagePositionPatient = [0, 0, 3 * z]
    frame.update(fields)
    if private:
        group, creator, element, kind, value = private
        frame.private_block(group, creator, create=True).add_new(element, kind, value)
    frame.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    frame.save_as(folder / f"{number:04}.dcm", enforce_file_format=True)
