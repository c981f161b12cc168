site_name: pgbm-jax
site_description: Point-wise gated Boltzmann machines, and other composable energies, in JAX
site_dir: build/site
use_directory_urls: false  # So that the site also opens from a folder, without a server.
exclude_docs: hooks/
watch: [README.md, CONTRIBUTING.md, colabs, experiments, pgbm_jax]

nav:
  - Home: index.md
  - Start here: install.md
  - The model:
      - The PGBM: model.md
      - Composing energies: tutorial.md
      - Couplings and contexts: couplings.md
      - Sampling and annealing: temperature.md
      - Training: training.md
  - How to:
      - Classify cluttered images: digits.md
      - See through unseen clutter: robust.md
      - Restore faces, video and signals: restoring.md
      - Clean a table: tables.md
      - Find objects: objects.md
      - Recognise objects: recognition.md
      - Bound a likelihood: density.md
      - Use scikit-learn: estimators.md
      - Predict and resume: workdirs.md
      - Run studies: reports.md
      - Add a classifier: extending.md
  - Notebooks:
      - Two components: colabs/overlay.md
      - Digits under noise: colabs/digits.md
      - Clutter never seen: colabs/robust.md
      - Restoring a video: colabs/restoring.md
      - A new energy: colabs/composing.md
      - A protein family: colabs/proteins.md
      - Your photographs: colabs/photographs.md
      - A dirty table: colabs/tables.md
  - Results:
      - Accuracy: results.md
      - Speed: speed.md
  - The project:
      - Changelog: CHANGELOG.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
  - Reference:  # hooks/reference.py adds a page for each public module.
      - Overview: api.md
      - Flags: flags.md
      - Data: data.md
      - Files of tables: table-files.md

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
