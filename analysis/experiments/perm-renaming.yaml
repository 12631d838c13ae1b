# Does renaming save samples on PERM? With 6 words, fewer test problems are renamings of a training sample than with 4 or 5.
family: perm
sizes: {words: 6}
measure_subtasks: false
train:
  max_steps: 32k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
# These seeds are fresh: none was used in choosing the recipe.
seeds: [20]
arms:
  alone: {search: {low: 8k, high: 20k, limit: 128k, precision: 2, min_runs: 6, max_runs: 12, parallel: 1}}
  renaming:
    data: {relabel: true}
    search: {low: 2500, high: 6400, limit: 128k, precision: 2, min_runs: 6, max_runs: 12, parallel: 1}
