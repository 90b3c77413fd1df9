site_name: bayesirl
use_directory_urls: false
strict: true
theme:
  name: mkdocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - routes.md
      - gps.md
      - traffic.md
      - ranks.md
      - leaderboard.md
      - policies.md
      - asking.md
      - decisions.md
      - report.md
      - workflow.md
      - models.md
  - Models:
      - mixture.md
      - rbirl.md
      - gr-irl.md
      - inference.md
  - Measurements:
      - figures.md
      - control.md
      - rbirl-experiments.md
  - Reference:
      - commands.md
      - route-inputs.md
      - rank-inputs.md
      - reference.md
  - contributing.md
