# The default recipe against the recipe of version 0.2, on seeds that played no part in choosing them.
family: perm
sizes: {words: [4, 5]}
train: {max_steps: 8k}
seeds: [300]
search: {low: 200, high: 1600, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}
tasks:
  perm: {search: {low: 1000, high: 5k, limit: 64k, precision: 2, min_runs: 6, max_runs: 8, parallel: 1}}
compare_to: previous
arms:
  previous: {seeds: [100], train: {learning_rate: 3e-3, weight_decay: 0.1, other_weight_decay: 0, decay_share: 0.3}}
  alone: {}
