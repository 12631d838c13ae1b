# How many samples does PEN need when its symbols are renamed at random on each use?
family: pen
search: {low: 100, high: 1k, limit: 64k, precision: 2.5, min_runs: 6, max_runs: 7, parallel: 1}
train:
  max_steps: 16k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
tasks:
  pen:
    search: {low: 500, high: 4k, limit: 64k, precision: 2.5, min_runs: 6, max_runs: 8, parallel: 1}
    train: {max_steps: 64k}
arms:
  alone: {}
  # A pilot on other seeds chose the step budget. 10 samples are H1's bound, and 2,500 are about what `alone` needs.
  renaming: {data: {relabel: true}, budgets: [10, 40, 125, 320, 2500], seeds: [30, 31]}
