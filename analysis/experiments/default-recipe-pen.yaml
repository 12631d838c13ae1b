# The default recipe against the recipe of version 0.2, on seeds that played no part in choosing them.
family: pen
train: {max_steps: 8k}
seeds: [300]
search: {low: 64, high: 640, limit: 64k, precision: 2, min_runs: 6, max_runs: 6, parallel: 1}
tasks:
  pen: {search: {low: 2k, high: 32k, limit: 64k, precision: 2, min_runs: 6, max_runs: 14, parallel: 1}}
compare_to: previous
arms:
  previous: {seeds: [100], train: {learning_rate: 3e-3, weight_decay: 0.1, other_weight_decay: 0, decay_share: 0.3}}
  alone: {}
