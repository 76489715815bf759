name: octa_rt
display_name: octa_rt
contributions:
  commands:
    - id: octa_rt.get_reader
      title: Open an octa_rt result folder
      python_name: octa_rt.review.napari_plugin:get_reader
    - id: octa_rt.write_result
      title: Measure a corrected mask, and save it as an octa_rt result
      python_name: octa_rt.review.napari_plugin:write_result
  readers:
    - command: octa_rt.get_reader
      accepts_directories: true
      filename_patterns: []
  writers:
    - command: octa_rt.write_result
      display_name: result folder, from the corrected mask
      layer_types: [labels]
