site_name: policyiter
site_description: Policy iteration for stochastic control, finite MDPs and reinforcement learning
site_dir: site

theme:
  name: material
  font: false # System fonts, so that the site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Overview: index.md
  - Tutorials:
      - Control engineering: tutorial-control.md
      - Economics: tutorial-economics.md
      - Reinforcement learning: tutorial-rl.md
  - Guides:
      - reports.md
      - mdps.md
      - deploying.md
      - studies.md
  - Methods:
      - The HJB equation: methods.md
      - pinn-pi.md
      - error-estimates.md
      - grid-pi.md
      - mdp-methods.md
      - agents.md
  - Measurements:
      - benchmarks.md
      - papers.md
  - Reference:
      - Summary: reference.md
      - api.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

watch: [README.md, src]

markdown_extensions:
  # Converts $...$ and $$...$$ to MathML at build time. Markdown escapes are processed first, here
  # and on GitHub, so write \lVert, \lbrace and \ast instead of \|, \{ and *.
  - l2m4m:LaTeX2MathMLExtension
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: !relative $config_dir
      check_paths: true
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            heading_level: 3
            members: false # docs/api.md lists the public members of each class.
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
