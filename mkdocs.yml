site_name: widemargin
theme: readthedocs
nav:
  - index.md
  - guide.md
  - migration.md
  - tuning.md
  - command.md
  - file-format.md
  - scaling.md
  - start-up.md
  - limits.md
  - benchmarks.md
  - reference.md
  - architecture.md
  - glossary.md
  - contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warnings: false}
            force_inspection: true  # shared parts of the docstrings are filled in at import
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
