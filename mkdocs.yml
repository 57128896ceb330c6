site_name: obbtool
site_description: Anchors, decoding, IoU, NMS, tile merging and mAP for oriented object detection
site_dir: build/site
use_directory_urls: false # So that links work when the site is opened from disk.

theme:
  name: readthedocs

nav:
  - Home: index.md
  - Install: install.md
  - Guides:
      - Ultralytics: ultralytics.md
      - DOTA and mmrotate: dota.md
      - Scene text: text.md
      - Lidar: lidar.md
      - Maps: maps.md
  - Command line:
      - Commands: commands.md
      - Flags: flags.md
      - Configs: configs.md
  - Files:
      - Formats: formats.md
      - Folders, data sets and runs: datasets.md
      - GIS files: gis.md
      - Ambiguous input: meaning.md
      - Joining two inputs: joining.md
      - Checking labels: checking.md
  - Boxes:
      - Geometry: geometry.md
      - Tiles: tiles.md
      - Anchors: anchors.md
      - Decoding: decoding.md
      - NMS: nms.md
      - Rounding and precision: numbers.md
  - Scoring:
      - Evaluation: evaluation.md
      - Rules of each benchmark: benchmarks.md
      - Convention errors: diagnosis.md
      - Reports: reports.md
      - Experiments: experiments.md
      - Drawing: drawing.md
  - Python:
      - The library: python.md
      - Training: training.md
      - Replacing mmcv: mmcv.md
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

hooks:
  - docs/flags_hook.py
exclude_docs: |
  *.py
  __pycache__/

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
