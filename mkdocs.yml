# `mkdocs build --strict` writes the manual to site/, and `mkdocs serve` shows it.
site_name: lmerpy
site_description: lme4 and rstanarm for Python
use_directory_urls: false  # so that the pages also open from disk

theme:
  name: material
  font: false  # web fonts would come from a third party
  features: [navigation.sections, navigation.footer, content.code.copy, toc.follow]

not_in_nav: README.md
exclude_docs: /hooks/
hooks: [docs/hooks/repository.py]
validation:
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/hooks/docstrings.py]
            docstring_style: null
            heading_level: 3
            line_length: 80
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - Coming from R: from-r.md
  - Troubleshooting: troubleshooting.md
  - Prepare:
      - data.md
      - formulas.md
      - Centring: centring.md
      - Missing data: missing-data.md
      - power.md
  - Fit:
      - lmer.md
      - repeated-measures.md
      - residuals.md
      - glmer.md
      - families.md
      - Likert ratings: ordinal.md
      - nonlinear.md
      - Process models: process-models.md
      - large-designs.md
      - bayes.md
      - after-bayes.md
  - Check and test:
      - diagnostics.md
      - inference.md
      - model-selection.md
      - post-hoc-tests.md
      - simple-slopes.md
      - marginal-effects.md
      - marginal-means.md
      - robust-errors.md
  - Report:
      - effect-sizes.md
      - reporting.md
      - plots.md
      - saving.md
  - API reference:
      - api-models.md
      - api-inference.md
      - api-bayes.md
      - api-output.md
  - About:
      - differences.md
      - methods.md
      - calibration.md
      - benchmarks.md
      - limits.md
      - architecture.md
