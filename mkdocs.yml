site_name: pytest-agentbench
site_dir: .tox/site
strict: true
use_directory_urls: false # so that the site also opens from disk
theme:
  name: material
  font: false # or each page would fetch its fonts from another host
  features: [content.code.copy, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - Start: [start/tutorial.md, start/concepts.md]
  - Benchmarks: [guides/androidworld.md, guides/grounding.md, guides/android-bench.md, guides/harbor.md]
  - Jobs:
      - guides/gate.md
      - guides/ide.md
      - guides/compare.md
      - guides/spend-less.md
      - guides/failures.md
      - guides/own-agent.md
      - guides/own-benchmark.md
      - guides/private-tasks.md
      - guides/review.md
      - guides/cluster.md
      - guides/shards.md
  - Reference:
      - reference/options.md
      - reference/parameters.md
      - reference/configuration.md
      - reference/statuses.md
      - reference/faults.md
      - reference/runs.md
      - reference/statistics.md
      - reference/python.md
      - reference/phones.md
      - reference/grounding.md
      - reference/verification.md
      - reference/tasks.md
      - reference/coding-agents.md
      - reference/containers.md
      - reference/performance.md
      - reference/status.md
  - Architecture: [architecture/overview.md, architecture/contributing.md]
