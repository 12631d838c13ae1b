# The default recipe and `tune: auto` against the recipe of version 0.2, on seeds that played no part in choosing them.
family: lookup
model: 50k
train: {max_steps: 8k}
seeds: [300]
search: {low: 400, high: 3200, limit: 64k, precision: 1.5, min_runs: 8, max_runs: 14, parallel: 1}
tasks:
  single-lookup: {search: {low: 40, high: 320, limit: 64k, precision: 1.5, min_runs: 8, max_runs: 14, parallel: 1}}
compare_to: previous
arms:
  previous: {seeds: [100], train: {learning_rate: 3e-3, weight_decay: 0.1, other_weight_decay: 0, decay_share: 0.3}}
  alone: {}
  tuned: {tune: auto}
