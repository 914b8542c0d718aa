site_name: glmfmri
site_description: Task-fMRI statistics, from event tables to group maps and decoders
site_dir: build/site
use_directory_urls: false  # so that the pages also open from the disk
strict: true
not_in_nav: /pipelines/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The site asks nothing of other servers: no web fonts, and no repo_url, for which the theme would.
theme:
  name: material
  font: false
  icon:
    logo: material/brain
  palette:
    primary: blue grey
    accent: deep orange
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
extra:
  generator: false
extra_css: [style.css]

hooks: [tools/manual/hooks.py]
markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Start:
      - index.md
      - A first result: tutorial.md
      - A whole study: study.md
      - Decoding: decoding.md
      - Coming from another tool: migrating.md
      - In a notebook: notebook.ipynb.md
      - Gallery: gallery.md
  - Guide:
      - Data:
          - BIDS studies: bids.md
          - Inputs: inputs.md
          - Values from other tables: other-tables.md
          - Surfaces and CIFTI: surfaces.md
          - Parcels: parcels.md
          - Public data: data.md
          - The simulator: simulator.md
      - One subject:
          - Design matrices: design.md
          - Fitting and contrasts: fitting.md
          - Checks: checks.md
      - Groups and inference:
          - Group models: group.md
          - Visits, families and trials: mixed-models.md
          - Thresholds and permutations: inference.md
          - Regions: regions.md
          - Large effects, and no effect: effect-sizes.md
          - Other choices: variants.md
          - Which model is better: comparison.md
          - Reliability: reliability.md
          - Planning a study: planning.md
          - Reports and figures: reports.md
      - Patterns and networks:
          - Single-trial estimates: trials.md
          - Similarity: rsa.md
          - Time and tasks: lags.md
          - Item similarity: items.md
          - Encoding models: encoding.md
          - Connectivity: connectivity.md
  - Methods and evidence:
      - The first-level model: methods.md
      - Groups and permutations: group-methods.md
      - Trials and connectivity: trial-methods.md
      - How decoding works: decoding-methods.md
      - validation.md
      - performance.md
      - limits.md
  - Reference:
      - Overview: reference.md
      - model-file.md
      - stats-models.md
      - outputs.md
      - models.md
      - Commands: []  # these two are filled in by the hooks
      - Python API: []
  - Project:
      - Changelog: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
      - architecture.md
      - Downloads and their terms: data_fetch/README.md
