# The default recipe against that of version 0.2, on a task that played no part in choosing it.
family: addition
model: 50k
train: {max_steps: 8k}
seeds: [300]
search: {low: 1k, high: 16k, limit: 64k, precision: 1.5, min_runs: 8, max_runs: 12, parallel: 1}
compare_to: previous
arms:
  previous: {seeds: [100], train: {learning_rate: 3e-3, weight_decay: 0.1, other_weight_decay: 0, decay_share: 0.3}}
  alone: {}
