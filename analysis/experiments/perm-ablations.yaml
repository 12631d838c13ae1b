# Weight sharing, with the settings of laptop/perm, whose `alone` is the control.
family: perm
measure_subtasks: false
sizes: {words: [4, 5]}
train: {steps: 4000, muon_learning_rate: 0.007, eval_every: 250}
search: {low: 2k, high: 64k, limit: 256k, max_runs: 8}
arms:
  shared-layers: {model: {share_layers: true}}
