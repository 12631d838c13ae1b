# The pilot that chose the cap and the budgets of laptop/pen's arm `renaming`. Its search finds only a bound.
family: pen
measure_subtasks: false
train:
  max_steps: 16k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
seeds: [20]
arms:
  renaming:
    data: {relabel: true}
    search: {low: 64, high: 320, limit: 64k, precision: 2, min_runs: 6, max_runs: 16, parallel: 1}
