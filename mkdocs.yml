site_name: tvm_ext
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            force_inspection: true
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
nav:
  - index.md
  - installing.md
  - Tutorials:
      - tutorials/workflow.md
      - tutorials/experiment.md
      - tutorials/check.md
      - tutorials/train.md
  - Operators and schedules:
      - operators.md
      - building.md
      - gradients.md
      - cpu.md
      - arithmetic.md
      - scheduling.md
      - tuning.md
      - testing.md
      - cuda.md
      - collectives.md
  - Models:
      - compiling.md
      - paddle.md
      - pytorch.md
      - models.md
      - serving.md
      - deploying.md
  - Reference:
      - api.md
      - troubleshooting.md
      - performance.md
      - extending.md
