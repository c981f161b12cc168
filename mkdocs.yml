site_name: pgbm-jax
site_description: Point-wise gated Boltzmann machines, and other composable energies, in JAX
site_dir: build/site
use_directory_urls: false  # So that the site also opens from a folder, without a server.
exclude_docs: hooks/
watch: [README.md, CONTRIBUTING.md, colabs, experiments, pgbm_jax]

nav:
  - Home: index.md
  - Installing: install.md
  - The model: model.md
  - Notebooks:
      - Two components: colabs/overlay.md
      - Digits under noise: colabs/digits.md
      - Clutter never seen: colabs/robust.md
      - Restoring a video: colabs/restoring.md
      - A new energy: colabs/composing.md
      - A protein family: colabs/proteins.md
      - Your photographs: colabs/photographs.md
      - A dirty table: colabs/tables.md
  - Library:
      - Composing energies: tutorial.md
      - Couplings and contexts: couplings.md
      - Sampling and annealing: temperature.md
      - Training: training.md
      - Estimators: estimators.md
      - Speed and scale: speed.md
  - Commands:
      - Cluttered digits: digits.md
      - Unseen clutter: robust.md
      - Faces, video and signals: restoring.md
      - Likelihoods and samples: density.md
      - Tables: tables.md
      - Files of tables: table-files.md
      - Finding objects: objects.md
      - Recognising objects: recognition.md
      - Data: data.md
      - Workdirs: workdirs.md
      - Studies and reports: reports.md
      - Flags: flags.md
  - Results: results.md
  - Changelog: CHANGELOG.md
  - Developing:
      - Architecture: architecture.md
      - Adding a classifier: extending.md
      - Contributing: CONTRIBUTING.md
  - Reference:  # hooks/reference.py adds a page for each public module.
      - Overview: api.md

validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.top]

hooks:
  - docs/hooks/repository.py
  - docs/hooks/reference.py
  - docs/hooks/maths.py

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            extensions: [docs/hooks/examples.py]
            filters: ["!^_", "^__call__$"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
