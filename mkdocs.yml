site_name: obbtool
site_description: Anchors, decoding, IoU, NMS, tile merging and mAP for oriented object detection
site_dir: build/site
use_directory_urls: false # So that links work when the site is opened from disk.

theme:
  name: readthedocs

nav:
  - Home: index.md
  - Getting started:
      - Install: install.md
      - Tutorial: tutorial.md
      - Recipes: recipes.md
  - Command line:
      - Commands: commands.md
      - Configs: configs.md
  - Boxes and files:
      - Geometry: geometry.md
      - Formats: formats.md
      - What a file means: meaning.md
      - Folders, data sets and runs: datasets.md
      - Joining two files: joining.md
      - Rounding and precision: numbers.md
  - Scenes and maps:
      - Splitting scenes: splitting.md
      - Maps: maps.md
  - Scoring a detector:
      - Evaluation: evaluation.md
      - COCO, scene text and KITTI: benchmarks.md
      - Mistaken conventions: diagnosis.md
      - Reports: reports.md
      - Experiments: experiments.md
      - Drawing: drawing.md
  - From network to detections:
      - Anchors: anchors.md
      - Decoding: decoding.md
      - NMS: nms.md
  - Python:
      - The library: python.md
      - Training: training.md
      - In place of mmcv: mmcv.md
      - API reference: api.md
  - Speed and scale:
      - Backends: backends.md
      - Cluster: cluster.md
      - Speed: speed.md
  - Contributing:
      - Extending: extending.md
      - Development: development.md

# `mkdocs build --strict` fails on a warning, and by default these are only notes.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            heading_level: 3
            show_root_heading: true
            show_source: false
