site_name: hybridtc
site_description: Small, fast text classifiers that are standard Hugging Face models

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - tutorial.md
  - How-to guides:
      - how-to/from-distilbert.md
      - how-to/from-fasttext.md
      - how-to/from-scikit-learn.md
      - how-to/few-labels.md
      - how-to/regression.md
      - how-to/precision.md
      - how-to/understand.md
      - how-to/embeddings.md
      - how-to/improve.md
      - how-to/retrain.md
      - how-to/distill.md
      - how-to/languages.md
      - how-to/offline.md
      - how-to/many-devices.md
      - how-to/many-workers.md
      - how-to/publish.md
      - how-to/deploy.md
      - how-to/filter-corpus.md
      - how-to/compare.md
      - how-to/plugin.md
  - Concepts:
      - concepts/recipe.md
      - concepts/speed.md
  - Models:
      - models/sa-sgru.md
      - models/smnn.md
      - models/scnn.md
      - models/baselines.md
  - Reference:
      - reference/cli.md
      - reference/files.md
      - reference/python.md
      - reference/http.md
      - reference/saved-models.md
      - reference/limits.md
  - benchmarks.md
  - papers.md
  - contributing.md

validation:
  anchors: warn
  omitted_files: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_root_full_path: false
            show_signature: true
            show_source: false

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.snippets:
      base_path: [., examples/benchmarks/results]
      check_paths: true
      dedent_subsections: true
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
