name: napari-sparsify
display_name: Sparsify
categories: [Image Processing]
contributions:
  commands:
    - id: napari-sparsify.learn
      title: Learn a sparse model of an image
      python_name: napari_sparsify.viewer.widgets:LearnWidget
    - id: napari-sparsify.denoise
      title: Denoise an image
      python_name: napari_sparsify.viewer.widgets:DenoiseWidget
    - id: napari-sparsify.register
      title: Take the motion out of a movie
      python_name: napari_sparsify.viewer.widgets:RegisterWidget
    - id: napari-sparsify.reconstruct
      title: Reconstruct undersampled MRI
      python_name: napari_sparsify.viewer.widgets:ReconstructWidget
    - id: napari-sparsify.traces
      title: Plot a series's traces
      python_name: napari_sparsify.viewer.widgets:TracesWidget
    - id: napari-sparsify.measure
      title: Measure regions in a result
      python_name: napari_sparsify.viewer.widgets:MeasureWidget
    - id: napari-sparsify.get_reader
      title: Open images, k-space and models
      python_name: napari_sparsify.viewer.files:get_reader
    - id: napari-sparsify.write_layers
      title: Save with axes, voxel size and channels
      python_name: napari_sparsify.viewer.files:write_layers
    - id: napari-sparsify.tissue
      title: Open the tissue sample
      python_name: napari_sparsify.viewer.samples:tissue
    - id: napari-sparsify.neurons
      title: Open the movie sample
      python_name: napari_sparsify.viewer.samples:neurons
    - id: napari-sparsify.camera
      title: Open the camera sample
      python_name: napari_sparsify.viewer.samples:camera
    - id: napari-sparsify.head
      title: Open the MRI sample
      python_name: napari_sparsify.viewer.samples:head
    - id: napari-sparsify.echoes
      title: Open the multi-echo MRI sample
      python_name: napari_sparsify.viewer.samples:echoes
  widgets:
    - command: napari-sparsify.denoise
      display_name: Denoise
      tabify: true
    - command: napari-sparsify.register
      display_name: Register
      tabify: true
    - command: napari-sparsify.learn
      display_name: Learn transform
      tabify: true
    - command: napari-sparsify.reconstruct
      display_name: Reconstruct MRI
      tabify: true
    - command: napari-sparsify.traces
      display_name: Traces
      tabify: true
    - command: napari-sparsify.measure
      display_name: Measure
      tabify: true
  readers:
    - command: napari-sparsify.get_reader
      accepts_directories: true
      filename_patterns:
        ["*.tif", "*.tiff", "*.btf", "*.ome", "*.zarr", "*.czi", "*.nd2", "*.lif", "*.nii", "*.nii.gz",
         "*.dcm", "*.ima", "*.png", "*.jpg", "*.jpeg", "*.lsm", "*.stk", "*.tf2", "*.tf8",
         "*.qptiff", "*.svs", "*.ndpi", "*.scn", "*.bif", "*.gel", "*.nwb", "*.hdf",
         "*.mrc", "*.mrcs", "*.rec", "*.st", "*.ali",
         "*.npy", "*.npz", "*.h5", "*.hdf5", "*.mrd", "*.cfl", "*.dat", "*.mat"]
  writers:
    - command: napari-sparsify.write_layers
      display_name: OME-TIFF
      layer_types: [image+]
      filename_extensions: [".ome.tif", ".ome.tiff"]
    - command: napari-sparsify.write_layers
      display_name: OME-Zarr
      layer_types: [image+]
      filename_extensions: [".ome.zarr"]
    - command: napari-sparsify.write_layers
      display_name: NIfTI
      layer_types: [image+]
      filename_extensions: [".nii.gz", ".nii"]
  sample_data:
    - command: napari-sparsify.tissue
      key: tissue
      display_name: Tissue (simulated shot noise)
    - command: napari-sparsify.neurons
      key: neurons
      display_name: Firing neurons (simulated movie)
    - command: napari-sparsify.camera
      key: camera
      display_name: Camera (simulated white noise)
    - command: napari-sparsify.head
      key: head
      display_name: MRI head (simulated k-space, 4× undersampled)
    - command: napari-sparsify.echoes
      key: echoes
      display_name: MRI echoes (simulated k-space, 6× undersampled)
