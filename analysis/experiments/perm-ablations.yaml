# Weight sharing, with the settings of laptop/perm.
family: perm
measure_subtasks: false
train: {steps: 5000, batch_size: 128, muon_learning_rate: 0.007, eval_every: 500}
search: {low: 8k, high: 128k, limit: 256k, parallel: 6, max_runs: 12}
arms:
  alone: {}
  shared-layers: {model: {share_layers: true}}
