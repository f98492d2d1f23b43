site_name: Upsweep
site_description: Parallel primitives for Python arrays, on GPU and CPU
site_dir: build/site
use_directory_urls: false  # so that the site can be read from the disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/
not_in_nav: /source/

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: ["docs/hooks.py:FencedExamples"]
            members_order: alphabetical
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false
            merge_init_into_class: true
            filters: ["!^_"]
            group_by_category: false
            show_attribute_values: false
            show_labels: false
            line_length: 88

nav:
  - index.md
  - Guide:
      - usage.md
      - functions.md
      - views.md
      - lengths.md
      - segments.md
      - sorted.md
      - groups.md
      - random.md
      - sampling.md
      - gradients.md
      - memory.md
      - recipes.md
      - examples.md
  - With other libraries:
      - libraries.md
      - torch.md
      - embeddings.md
      - torch_scatter.md
      - distributed.md
      - thrust.md
  - What to expect:
      - guarantees.md
      - performance.md
      - CHANGELOG.md
  - Tools:
      - audit.md
      - lint.md
  - Reference:
      - reference/upsweep.md
      - reference/views.md
      - reference/torch.md
      - reference/torch_scatter.md
      - reference/distributed.md
  - Developing:
      - architecture.md
      - testing.md
